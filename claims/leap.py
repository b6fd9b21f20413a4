"""Corrections teach what more demonstrations cannot, if the teacher keeps to what can be seen.

A toy transformer plays the game `boxes`, with scripted teachers. Its demonstrations have no jammed
lid, and half its games do. The control gets as many further demonstrations as there were
corrections. --data is not read; give any path.
"""

import re
import tempfile
from pathlib import Path

import assay
from assay.training.teaching.environments import Boxes
from assay.training.teaching.episodes import play
from claims.toy import rows_file, summarise, toy_model


def tutor(history, privileged):
    """Knows where the prize is, and advises only from what the student has seen."""
    named = re.search(r"The note says: (\w+)", history)
    if not named:
        return "Reason: look first. Action: read note"
    if "stuck" in history and "loose" not in history:
        return "Reason: stuck. Action: oil lid"
    return f"Reason: it is named. Action: open {named[1]}"


def oracle(privileged):
    if "stuck" in privileged:
        return "Reason: stuck. Action: oil lid"
    return "Reason: it is named. Action: open " + re.search(r"the (\w+) box", privileged)[1]


def expert_turns(seeds, jams=0):
    def expert(prompts, _):
        return [tutor(each, "") for each in prompts]

    episodes = play(lambda: Boxes(jams), seeds, expert, 5, lambda *_: None)
    return [turn for each in episodes for turn in each.turns]


def demonstrations(path, seeds):
    rows = [{"prompt": x.prompt, "completion": x.reply} for x in expert_turns(seeds)]
    return str(rows_file(path, rows))


def student_model(folder, seed):
    said = " ".join(f"{x.prompt} {x.reply}" for x in expert_turns(range(40), jams=0.5))
    return str(toy_model(folder, sorted(set(said.split())), seed, window=128))


def trial(seed, steps, episodes, rounds):
    folder = Path(tempfile.mkdtemp())
    stage = {"steps": steps, "learning_rate": 5e-4}
    usual = {"kind": "agent", "environment": "boxes", "adapter": "full", "seed": seed}
    usual |= {"model": student_model(folder / "new", seed), "imitating": stage, "training": stage}
    usual |= {"rounds": rounds, "episodes": episodes, "held_out_episodes": 4 * episodes}
    usual |= {"max_steps": 5, "max_tokens": 10, "teacher": tutor}
    shown = {"demonstrations": demonstrations(folder / "shown.jsonl", range(16))}
    jammed = {"environment_options": {"jams": 0.5}}

    def solved(arm, recipe):
        found = assay.train(usual | recipe, out=folder / arm).findings[0]
        return found.curves[0].lines["solved"], found.details.get("corrections used", 0)

    found = {
        "teacher who points at the prize": solved("oracle", {"teacher": oracle})[0][-1][1],
        "teacher who reads the note": solved("tutor", {})[0][-1][1],
    }
    curve, used = solved("corrected", shown | jammed)
    found |= {"jams, demonstrations": curve[0][1], "jams, corrections": curve[-1][1]}
    more = {"demonstrations": demonstrations(folder / "more.jsonl", range(16 + used // 2))}
    more |= {"imitating": stage | {"steps": steps * len(curve)}, "rounds": 1}
    found["jams, control"] = solved("more", more | jammed | {"training": {"steps": 1}})[0][0][1]
    return {arm: {"solved": share} for arm, share in found.items()}


def run(data, seed):
    summarise([trial(seed + at, 300, 32, 3) for at in range(3)] if data else [trial(seed, 1, 1, 1)])
