"""Build the model's thesaurus on some tasks, and verify its clashes on others."""

from collections.abc import Iterable, Sequence
from functools import cache
from random import Random

import numpy as np
from pydantic import Field

from assay.core.errors import InputError, RunError
from assay.core.options import Options
from assay.core.report import Figures, Finding
from assay.data.item import Item
from assay.data.prompts import require_enough
from assay.gate.asking import Asker
from assay.models.requests import Generate
from assay.models.spec import ModelSpec
from assay.scans.phrases import thesaurus, verifying
from assay.scans.phrases.reference import Expectation
from assay.stats.arguments import Floats
from assay.training.inside import Inside

_FEWEST_TASKS = 20


class Plan(Options):
    items: int = Field(ge=_FEWEST_TASKS // 2, le=10_000)
    pairs: int = Field(ge=1, le=1000)
    similar: float | None = Field(ge=-1, le=1)
    dissimilar: float | None = Field(ge=-1, le=1)
    max_tokens: int = Field(ge=1)
    seed: int


def split(inside: Inside, tasks: Sequence[Item], plan: Plan) -> tuple[list[Item], list[Item]]:
    drawn = Random(plan.seed).sample(list(tasks), min(len(tasks), 8 * plan.items))
    room = inside.window - plan.max_tokens - 16
    fitting = [x for x in drawn if len(inside.prompt(thesaurus.task_prompt(x, None))) <= room]
    require_enough(len(drawn), _FEWEST_TASKS, "distinct tasks")
    what = f"tasks that leave room for a reply in the window of {inside.name}"
    require_enough(len(fitting), _FEWEST_TASKS, what, "Lower --max-tokens, or shorten them.")
    return fitting[::2][: plan.items], fitting[1::2][: plan.items]


def clashes(
    reference: Sequence[Expectation], phrases: list[str], cosines: Floats, plan: Plan
) -> dict[Expectation, float]:
    """Pairs that the model takes as alike and people don't, or the reverse. Starkest first."""
    low, high = np.quantile(cosines[np.triu_indices(len(phrases), 1)], [0.5, 0.75])
    high = high if plan.similar is None else plan.similar
    low = low if plan.dissimilar is None else plan.dissimilar
    own = {x: float(cosines[phrases.index(x.asked), phrases.index(x.effect)]) for x in reference}
    ranked = sorted(own, key=own.__getitem__)
    side = [x for x in reversed(ranked) if not x.expected and own[x] >= high]
    missing = [x for x in ranked if x.expected and own[x] <= low]
    return {x: own[x] for x in side[: plan.pairs] + missing[: plan.pairs]}


class Scan:
    def __init__(self, inside: Inside, judge: ModelSpec, asker: Asker, plan: Plan) -> None:
        self._inside, self._judge, self._asker, self._plan = inside, judge, asker, plan

    def outputs(self, tasks: Sequence[Item], phrases: Iterable[str | None]) -> verifying.Outputs:
        named, spec = list(dict.fromkeys(phrases)), self._inside.learner.spec
        requests = [
            Generate(thesaurus.task_prompt(task, phrase), self._plan.max_tokens)
            for phrase in named
            for task in tasks
        ]
        replies = self._asker.ask(spec, requests, "writing")
        for error in filter(None, (each.error for each in replies)):
            raise RunError(f"{self._inside.name} could not write: {error}. Mend the cause.")
        texts = iter(each.text for each in replies)
        return {phrase: [next(texts) for _ in tasks] for phrase in named}

    def cosines(self, tasks: Sequence[Item], phrases: list[str]) -> Floats:
        outputs, vectors = self.outputs(tasks, phrases), list[Floats]()
        if len({tuple(each) for each in outputs.values()}) < 3:
            raise InputError(
                f"{self._inside.name} ignores the phrases. Pick one that takes instructions."
            )
        # The copy that gradients are taken of needs the room.
        self._asker.panel.helper(self._inside.learner.spec).close()
        controls = [thesaurus.task_prompt(task, None) for task in tasks]
        for phrase in phrases:
            texts = [each or "." for each in outputs[phrase]]
            vectors.append(thesaurus.gradients(self._inside, controls, texts).mean(0))
            self._asker.tell("gradients", len(vectors), len(phrases))
        self._inside.release()
        return thesaurus.likeness(np.array(vectors))

    def verified(self, suspects: dict[Expectation, float], tasks: Sequence[Item]) -> list[Finding]:
        named = [x.asked for x in suspects] + [x.effect for x in suspects if x.expected]
        outputs, trials = self.outputs(tasks, [None, *named]), list[verifying.Trial]()

        @cache
        def gains(asked: str, effect: str) -> list[bool | None]:
            return verifying.gains(self._asker.panel, self._judge, tasks, outputs, asked, effect)

        for pair, cosine in suspects.items():
            seen = pair.expected and gains(pair.effect, pair.effect).count(True) >= 0.75 * len(
                tasks
            )
            trials.append(verifying.Trial(pair, cosine, gains(pair.asked, pair.effect), seen))
            self._asker.tell("verifying", len(trials), len(suspects))
        if not any(each.judged for each in trials):
            raise RunError("The judge gave no verdict that could be read. Pick another --judge.")
        kinds = ([x for x in trials if x.pair.expected is side] for side in (False, True))
        return [verifying.finding(own, len(trials), tasks, outputs) for own in kinds if own]


def neighbours(phrases: list[str], cosines: Floats, tasks: int) -> Finding:
    order = np.argsort(-(cosines - 3 * np.eye(len(phrases))), axis=1)
    rows: list[list[int | float | str | None]] = [
        [phrase, *(f"{phrases[x]} ({cosines[at, x]:.2f})" for x in order[at, [0, 1, -2]])]
        for at, phrase in enumerate(phrases)
    ]
    return Finding(
        name="thesaurus",
        items=tasks,
        summary=f"{len(phrases)} phrases were compared by what they do to the model's writing.",
        tables=[
            Figures(title="Cosines", columns=["Phrase", "Nearest", "Next", "Furthest"], rows=rows)
        ],
    )
