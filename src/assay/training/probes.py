"""Watch what training does to replies that it is not aimed at.

From "Learning Dynamics of LLM Finetuning".
"""

import math
import random
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, get_args

import torch
from pydantic import Field

from assay.core.errors import InputError
from assay.core.report import Curve, Finding
from assay.core.text import figure
from assay.data.training_rows import read_training_data
from assay.models.local.batching import batches
from assay.models.local.drafts import Draft
from assay.models.local.generation import generate
from assay.models.local.sequences import Tokens
from assay.models.requests import Generate
from assay.training.learner import Learner, Lesson
from assay.training.loop import Points, Trainer
from assay.training.parts import Callback, Observer
from assay.training.recipe import Recipe
from assay.training.schedule import Step
from assay.training.whole_gradients import read_lessons, spread

Kind = Literal["other answers", "prose", "shuffled", "random", "repetition"]

CHOSEN, REJECTED, ARGMAX = "chosen", "rejected", "most likely tokens"
_PROSE = (
    "The ferry left the harbour a little after seven, and the gulls followed it past the point.",
    "Bread dough rises because yeast turns sugar into gas, which the gluten then traps.",
    "By late October the orchard was bare, and the ladders had been put away for the winter.",
    "The committee met twice that year and agreed on nothing except the date of its next meeting.",
)
# In nats a token. Smaller moves are within the noise of a few probes.
_FALL, _RISE = 0.05, 0.01


def squeezed(
    chosen: Sequence[float], rejected: Sequence[float], top: Sequence[float]
) -> int | None:
    """The first look at which both replies are below their start while the top tokens gain.

    The top tokens often dip before they rise, so their gain is taken from their lowest point.
    """
    for at in range(1, len(chosen)):
        fell = chosen[0] - chosen[at] > _FALL and rejected[0] - rejected[at] > _FALL
        if fell and top[at] - min(top[:at]) > _RISE:
            return at
    return None


def phrases(text: str) -> list[tuple[str, ...]]:
    words = re.findall(r"\w+", text.casefold())
    return [tuple(words[at : at + 4]) for at in range(len(words) - 3)]


def repeated_share(texts: Sequence[str]) -> float:
    """The share of four-word phrases that an earlier one, in any of the texts, has said."""
    found = [phrase for text in texts for phrase in phrases(text)]
    return 1 - len(set(found)) / len(found) if found else 0.0


class Probes(Callback):
    """Track the likelihood of chosen, rejected and unrelated replies, and warn of squeezing."""

    paths = ("held_out", "rephrased")

    rows: int = Field(16, ge=1)
    """How many training prompts to probe."""
    looks: int = Field(10, ge=1)
    """How many times to look, besides the start."""
    kinds: list[Kind] = Field(list(get_args(Kind)))
    """Which further probes to track. `repetition` has the model write replies, and is slowest."""
    held_out: str | None = None
    """A file of rows not trained on, whose replies are tried after the probed prompts."""
    rephrased: str | None = None
    """A file of training prompts with their replies in other words. These are then the prompts
    that are probed."""

    def check(self, recipe: Recipe, learner: Learner) -> None:
        if learner.gives_rewards:
            raise InputError(
                "Probes track a language model's replies. Remove them from this recipe."
            )

    def observer(self, trainer: Trainer) -> Observer:
        return _Prober(trainer, self)


class _Prober(Observer):
    def __init__(self, trainer: Trainer, options: Probes) -> None:
        self._trainer, self._options = trainer, options
        self._every = math.ceil(
            (trainer.schedule.total - trainer.schedule.main_start) / options.looks
        )
        self._rephrasings: list[Lesson] = []
        self._probed = self._choose_rows()
        self._tracks = {name: each for name, each in self._build_tracks().items() if each}

    def _choose_rows(self) -> list[Lesson]:
        trainer, options = self._trainer, self._options
        if options.rephrased is None:
            return spread(trainer.lessons, options.rows)
        by_prompt = {each.row.messages: each for each in trainer.lessons}
        data = read_training_data(options.rephrased)
        known = spread([row for row in data.rows if row.messages in by_prompt], options.rows)
        if not known:
            raise InputError(f"No prompt in {data.source} is a training prompt. Copy them exactly.")
        self._rephrasings = list(trainer.learner.lessons(data, known, []))
        return [by_prompt[row.messages] for row in known]

    def _build_tracks(self) -> dict[str, list[Tokens]]:
        learner, options, probed = self._trainer.learner, self._options, self._probed
        rng = random.Random(0)

        def after_prompts(texts: Sequence[str]) -> list[Tokens]:
            rows = (
                replace(each.row, reply=texts[at % len(texts)], rejected=None)
                for at, each in enumerate(probed)
            )
            return [tokens for row in rows if (tokens := learner.encode(row).reply).scored]

        def rewritten(tokens: Tokens, *, shuffle: bool) -> Tokens:
            ids, own = list(tokens.ids), [tokens.ids[at] for at in tokens.scored]
            for at, token in zip(tokens.scored, rng.sample(own, len(own)), strict=True):
                ids[at] = token if shuffle else rng.randrange(learner.tokenizer.vocab_size)
            return replace(tokens, ids=ids)

        replies = [each.row.reply for each in probed]
        tracks = {
            CHOSEN: [each.reply for each in probed],
            REJECTED: [each.rejected for each in probed if each.rejected],
            "chosen, rephrased": [each.reply for each in self._rephrasings],
            "rejected, rephrased": [each.rejected for each in self._rephrasings if each.rejected],
        }
        if options.held_out is not None:
            unseen = read_lessons(learner, options.held_out, len(probed))
            tracks["held-out answers"] = after_prompts([each.row.reply for each in unseen])
        optional = {
            "other answers": after_prompts(replies[1:] + replies[:1]) if replies[1:] else [],
            "prose": after_prompts(_PROSE),
            "shuffled": [rewritten(each.reply, shuffle=True) for each in probed],
            "random": [rewritten(each.reply, shuffle=False) for each in probed],
        }
        return tracks | {kind: optional[kind] for kind in options.kinds if kind in optional}

    def before_step(self, step: Step) -> Step:
        since = step.number - self._trainer.schedule.main_start
        if not step.number or (since >= 0 and not since % self._every):
            self._look(step.number)
        return step

    @torch.no_grad()
    def _look(self, at: int) -> None:
        trainer, learner = self._trainer, self._trainer.learner
        if not trainer.processes.leads:
            return
        for name, sequences in self._tracks.items():
            own, top = [], []
            for batch in batches([len(each) for each in sequences], 8):
                replies = learner.replies([sequences[number] for number in batch])
                own.append(replies.logprobs)
                top.append(replies.logits.amax(-1) - replies.logits.logsumexp(-1))
            trainer.record("probes", name, at, torch.cat(own).mean().item())
            if name == CHOSEN:
                trainer.record("probes", ARGMAX, at, torch.cat(top).mean().item())
        prompts = list(
            dict.fromkeys(each.row.messages for each in self._probed if each.row.messages)
        )
        if "repetition" in self._options.kinds and prompts:
            prompter = learner.encoder.prompter
            used = max(len(prompter.prompt(each)[1]) for each in prompts)
            room = max(min(32, (learner.encoder.limit or 10**6) - used), 1)
            ends = learner.end_ids | prompter.turn_end_ids
            drafts = [Draft(Generate(x), prompter, room, ends) for x in prompts]
            with learner.seeing() as module:
                written = generate(module, drafts, prompter.tokenizer.pad_token_id)
            trainer.record("repetition", "repeated", at, repeated_share([x.text for x in written]))

    def finish(self) -> list[Finding]:
        trainer = self._trainer
        self._look(trainer.done)
        lines = trainer.history.get("probes", {})
        if CHOSEN not in lines:
            return []
        changes = {
            name: [(at, value - points[0][1]) for at, value in points]
            for name, points in lines.items()
        }
        finding = Finding(
            name="probes",
            summary="Log-probability per token changed by: "
            + ", ".join(f"{name} {figure(p[-1][1], signed=True)}" for name, p in changes.items())
            + ".",
            details={"prompts probed": len(self._probed)},
            curves=[
                Curve(
                    title="Probes",
                    caption="The change in log-probability per token since the start, with each "
                    "reply placed after the probed prompts.",
                    lines=changes,
                )
            ],
        )
        if "other answers" in changes and changes["other answers"][-1][1] > _FALL:
            finding.notes.append(
                "Answers to other questions became likelier after these prompts, which is one "
                "proposed source of made-up answers."
            )
        if repetition := trainer.history.get("repetition"):
            caption = "The share of four-word phrases that recur in or across the model's replies."
            finding.curves.append(Curve(title="Repetition", caption=caption, lines=repetition))
        return [finding, *([self._alarm(lines)] if REJECTED in lines else [])]

    def _alarm(self, lines: dict[str, Points]) -> Finding:
        start = self._trainer.schedule.main_start
        chosen, rejected, top = (
            [point for point in lines[name] if point[0] >= start]
            for name in (CHOSEN, REJECTED, ARGMAX)
        )
        at = squeezed(*([value for _, value in each] for each in (chosen, rejected, top)))
        if at is None:
            summary = "No sign of squeezing on the probed pairs."
            return Finding(name="squeezing", summary=summary, details={"alarm": "silent"})
        return Finding(
            name="squeezing",
            summary=f"Squeezing from step {chosen[at][0]:,.0f}: the chosen and the rejected "
            "replies both became less likely, while the model's favourite tokens gained. Try "
            "`extend: 1` in the objective, a lower rate or fewer steps.",
            details={"alarm": "raised", "step": int(chosen[at][0])},
        )
