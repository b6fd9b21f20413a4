"""Rounds of play, correction and training."""

import json
import random
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from assay.core.errors import InputError, RunError
from assay.core.files import write_text
from assay.core.messages import user_turn
from assay.core.progress import Progress
from assay.core.report import Curve, Figures, Finding, Guarantee, Report
from assay.core.text import counted, digest
from assay.data.training_rows import TrainingRow, read_training_data
from assay.gate.panel import passing_panel
from assay.models.requests import Generate
from assay.models.spec import ModelSpec
from assay.stats.rates import rate_interval
from assay.training.advising import Adviser
from assay.training.parts import OBJECTIVES
from assay.training.teaching.corrections import OFFERED, USED, corrected
from assay.training.teaching.environments import HELD_OUT_EVERY, make_environment
from assay.training.teaching.episodes import Turn, play
from assay.training.teaching.recipe import Agent
from assay.training.workshop import (
    Workshop,
    require_text,
    stage_settings,
    staged_learner,
    workshop,
    write_rows,
)

CORRECTIONS_FILE = "corrections.jsonl"


def seeds(seed: int, purpose: int | None, count: int) -> list[int]:
    """For a round's episodes, or with no `purpose` for the held-out ones."""
    rng = random.Random(digest(seed, purpose))
    rest = (0 if purpose is None else rng.randrange(1, HELD_OUT_EVERY) for _ in range(count))
    return [HELD_OUT_EVERY * x + next(rest) for x in rng.sample(range(2**28), count)]


def run_agent(recipe: Agent, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
    objective = recipe.objective.build(OBJECTIVES)
    if not (recipe.objective.name == "sft" or (objective.pairs and objective.prefers)):
        raise InputError(f"An agent recipe cannot use {recipe.objective.name}. Use sft or dpo.")
    if recipe.adapter.model_dump().get("merge"):
        raise InputError("An agent's last round is not known beforehand. Leave out `merge`.")
    shown: list[TrainingRow] = []
    notes: list[str] = []
    if recipe.demonstrations is not None:
        data = read_training_data(recipe.demonstrations, pairs=False)
        require_text(data.rows, data.source)
        shown, notes = data.rows, data.notes
    learner = staged_learner(recipe)
    _teacher(recipe, recipe.model)
    tried = make_environment(recipe.environment, recipe.environment_options)
    getattr(tried, "close", lambda: None)()
    inputs = digest([row.key for row in shown])
    with workshop(recipe, folder, inputs, resume=resume, progress=progress) as shop:
        course = _Course(recipe, shop, shown, pairs=objective.pairs)
        course.run()
        shop.warnings += notes
        account = course.account()
        report = shop.report(account.summary, [account, *course.findings], learner)
        write_rows(shop.work / CORRECTIONS_FILE, course.rows)
        shop.deliver(course.student, report, [CORRECTIONS_FILE])
    return report


def _teacher(recipe: Agent, student: ModelSpec) -> Adviser:
    return Adviser(recipe.teacher or student, "teacher", OFFERED, "privileged")


class _Course:
    def __init__(
        self, recipe: Agent, shop: Workshop, shown: list[TrainingRow], *, pairs: bool
    ) -> None:
        self._recipe, self._shop, self._shown, self._pairs = recipe, shop, shown, pairs
        self.student = recipe.model
        self.rows: list[TrainingRow] = []
        self.findings: list[Finding] = []
        self._table: list[list[Any]] = []
        self._counts: dict[str, int] = {}

    def run(self) -> None:
        recipe, shop = self._recipe, self._shop
        if self._shown:
            settings = stage_settings(recipe, recipe.imitating, first=True, last=False)
            self.student, self.findings = shop.train(
                "imitating", self.student, self._shown, settings
            )
        self._table.append([0, None, None, self._solved(0)])
        for number in range(1, recipe.rounds + 1):
            played = self._kept(f"played-{number}", partial(self._played, number))
            if not played["failed"]:
                shop.warnings.append(f"No episode failed in round {number}, so training ended.")
                break
            if not played["turns"]:
                shop.warnings.append(
                    f"In round {number}, each failed episode's first observation was too long for "
                    "the student. Shorten them, or lower `max_tokens`."
                )
                break
            rows, counts = corrected(
                [Turn(**each) for each in played["turns"]],
                _teacher(recipe, self.student),
                recipe.max_tokens,
                shop.work / f"advice-{number}.jsonl",
                partial(shop.tell, "correcting"),
                pairs=self._pairs,
            )
            self._counts |= {x: self._counts.get(x, 0) + n for x, n in counts.items()}
            if not rows or (2 * len(rows) < counts.total() and not self._pairs):
                problem = max(counts, key=lambda x: counts[x] * (x != USED))
                shop.warnings.append(
                    f"Round {number} could use {counts[USED]:,} of {counts.total():,} corrections: "
                    f"it had {problem}. Use an abler teacher, or raise `max_tokens`."
                )
            if not rows:
                break
            self.rows += rows
            first = self.student is recipe.model
            settings = stage_settings(recipe, recipe.training, first=first, last=False)
            every = self.rows if self._pairs else [*self._shown, *self.rows]
            self.student, own = shop.train(
                f"round-{number}", self.student, every, settings | {"objective": recipe.objective}
            )
            self.findings += own
            self._table.append([number, played["failed"], len(rows), self._solved(number)])
        if self.student is recipe.model:
            raise InputError(f"There was nothing to train on. {shop.warnings[-1]}")

    def _kept(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self._shop.work / f"{name}.json"
        if not path.is_file():
            write_text(path, json.dumps(compute()))
        return json.loads(path.read_bytes())

    def _solved(self, number: int) -> int:
        played = self._kept(f"held-out-{number}", partial(self._played, None))
        return self._recipe.held_out_episodes - int(played["failed"])

    def _played(self, number: int | None) -> dict[str, Any]:
        recipe, held_out = self._recipe, number is None
        temperature = 0.0 if held_out else recipe.temperature
        with passing_panel({}, cache=False) as panel:

            def student(prompts: Sequence[str], own: Sequence[int]) -> list[str | None]:
                requests = [
                    Generate(user_turn(x), recipe.max_tokens, temperature, 0 if held_out else seed)
                    for x, seed in zip(prompts, own, strict=True)
                ]
                replies = panel.consult(self.student, requests)
                for reply in (x for x in replies if x.error and x.finish != "too-long"):
                    raise RunError(f"The student cannot write: {reply.error}.")
                return [None if each.error else each.text for each in replies]

            episodes = play(
                partial(make_environment, recipe.environment, recipe.environment_options),
                seeds(
                    recipe.seed, number, recipe.held_out_episodes if held_out else recipe.episodes
                ),
                student,
                recipe.max_steps,
                partial(self._shop.tell, "held-out episodes" if held_out else "playing"),
            )
        failed = [each for each in episodes if each.reward <= recipe.solved_above]
        turns = [] if held_out else [asdict(turn) for each in failed for turn in each.turns]
        return {"failed": len(failed), "turns": turns}

    def account(self) -> Finding:
        total, first, last = self._recipe.held_out_episodes, self._table[0][-1], self._table[-1][-1]
        columns = ["Round", "Episodes failed", "Corrections used", "Held-out episodes solved"]
        shares = [(row[0], row[-1] / total) for row in self._table]
        return Finding(
            name="held-out success",
            value=last / total,
            items=total,
            interval=rate_interval(last, total),
            level=0.95,
            guarantee=Guarantee(
                kind="finite-sample",
                method="Clopper and Pearson's interval",
                assumes=["Episodes are like those that the held-out seeds give."],
            ),
            summary=f"The student solves {last:,} of {counted(total, 'held-out episode')} after "
            f"{counted(len(shares) - 1, 'round')} of corrections, and {first:,} before them.",
            details=dict(self._counts),
            tables=[Figures(title="Rounds", columns=columns, rows=self._table)],
            curves=[Curve(title="Held-out success", across="round", lines={"solved": shares})],
        )
