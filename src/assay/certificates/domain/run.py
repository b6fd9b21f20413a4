"""From texts and a model to a rule, with everything that was measured on the way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from assay.certificates.domain import thresholds
from assay.certificates.domain.reading import Passage, Split, distinct, shuffled_groups
from assay.core.errors import InputError
from assay.core.options import Options
from assay.core.text import counted
from assay.models.guarded.bound import Rule

if TYPE_CHECKING:
    from assay.certificates.domain.measuring import Bench, Tested, Weighed
    from assay.models.guarded.guides import Guide

Calibration = Literal["texts", "replies"]

DEFAULT_REJECTION = 0.05


class Plan(Options):
    guide: list[str] = Field(min_length=1)
    guide_width: int = Field(ge=32, le=2048, multiple_of=32)
    epochs: float = Field(gt=0, le=1000)
    rejection: float | None = Field(gt=0, lt=1)
    epsilon: float | None = Field(gt=0, lt=1)
    calibrate_on: Calibration
    attempts: int = Field(ge=1, le=1000)
    temperature: float = Field(ge=0, le=100)
    max_tokens: int = Field(ge=1, le=100_000)
    held_out: float = Field(gt=0, lt=1)
    items: int = Field(ge=1)
    own_replies: int = Field(ge=0)
    alpha: float = Field(gt=0, lt=0.5)
    seed: int = Field(ge=0, lt=2**63)

    @model_validator(mode="after")
    def _calibrates(self) -> Self:
        if self.calibrate_on == "replies" and self.target is None:
            raise ValueError("with epsilon alone nothing is calibrated. Add a rejection rate.")
        return self

    @property
    def target(self) -> float | None:
        """The rejection rate that sets the threshold; `None` where epsilon sets it."""
        return self.rejection or (None if self.epsilon else DEFAULT_REJECTION)


@dataclass(frozen=True)
class Samples:
    """The passages that the model is run on."""

    inside: list[Passage]
    outside: list[Passage]
    notes: list[str]


def sample(plan: Plan, bench: "Bench", domain: Split, outside: Sequence[Passage]) -> Samples:
    """Refuses, before any weights load, a target that these passages cannot show."""
    groups = shuffled_groups(outside, np.random.default_rng(plan.seed))
    others = [group[0] for group in groups[: plan.items]]
    found, notes = [], []
    for kind, passages in (("held-out", domain.held_out), ("out-of-domain", others)):
        found.append(bench.fitting(passages))
        if long := len(passages) - len(found[-1]):
            notes.append(
                f"The rates leave out {counted(long, f'{kind} text')} too long for the window of "
                f"{bench.model.name}."
            )
    if 2 * len(found[0]) < len(domain.held_out):
        raise InputError(
            f"Most of the domain's passages are too long for the window of {bench.model.name}. "
            "Shorten them; for plain text, lower --max-tokens."
        )
    if plan.target is not None:
        thresholds.spare_rejections(len(found[0]), plan.target, plan.alpha)
    return Samples(found[0], found[1], notes)


@dataclass(frozen=True)
class Result:
    plan: Plan
    rule: Rule
    calibrated: thresholds.Rate | None
    """The rate that the threshold was chosen for, if it was chosen for one."""
    forbidden: list["Weighed"]
    inside: list["Tested"]
    outside: list["Tested"]
    own_inside: list[float]
    own_outside: list[float]

    def log10_certificates(self, rule: Rule | None = None) -> list[float]:
        bound = (rule or self.rule).log10_bound
        return [bound(len(each.tokens), each.log2_guide) for each in self.forbidden]

    def log10_constrictions(self) -> list[float]:
        """How many times likelier each text is from the bare model than its certificate allows."""
        return [
            each.log2_model * math.log10(2)
            - min(self.rule.log10_bound(len(each.text.tokens), each.text.log2_guide), 0)
            for each in self.outside
        ]


def certify(
    plan: Plan, bench: "Bench", guide: "Guide", samples: Samples, outside: Sequence[Passage]
) -> Result:
    forbidden = bench.weigh(guide, distinct(outside, lambda each: each.text), "certificates")
    inside = bench.test(bench.weigh(guide, samples.inside, "guide"), "in-domain texts")
    others = bench.test(bench.weigh(guide, samples.outside, "guide"), "out-of-domain texts")
    on_replies = plan.calibrate_on == "replies"
    asked = samples.inside if on_replies else samples.inside[: plan.own_replies]
    own_inside = bench.own_ratios(guide, asked, "in-domain replies")
    asked = [each for each in samples.outside if each.prompt][: plan.own_replies]
    own_outside = bench.own_ratios(guide, asked, "out-of-domain replies")
    if plan.target is not None:
        ratios = own_inside if on_replies else [each.ratio for each in inside]
        threshold, rate = thresholds.for_rejection(ratios, plan.target, plan.alpha)
    else:
        assert plan.epsilon is not None
        lengths, bits = [len(x.tokens) for x in forbidden], [x.log2_guide for x in forbidden]
        threshold, rate = thresholds.for_epsilon(lengths, bits, plan.epsilon, plan.attempts), None
    if threshold == -math.inf:
        raise InputError(
            f"Nearly all replies of {bench.model.name} are empty. If it reasons first, raise "
            "--max-tokens."
        )
    rule = Rule.parse(
        {"threshold": threshold, "attempts": plan.attempts}, "The target gives no usable rule"
    )
    return Result(plan, rule, rate, forbidden, inside, others, own_inside, own_outside)
