"""Rank heads on some prompts, and confirm them on others."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal

from pydantic import Field
from torch import Tensor

from assay.core.errors import InputError
from assay.core.options import Options
from assay.core.progress import Tell
from assay.core.report import Finding
from assay.data.item import Item
from assay.data.prompts import require_enough
from assay.explanations.heads import findings
from assay.explanations.heads.ablation import Ablation, Ablator, Effects, Head, Sweep, queries
from assay.explanations.heads.confirming import REPLY_TOKENS, confirmation
from assay.training.inside import Inside

_FEWEST, _MOST_HELD_OUT = 8, 64


class Plan(Options):
    ablate: Ablation
    score: Literal["kl", "angle"]
    group: int = Field(ge=1, le=32)
    items: int = Field(ge=2, le=1024)
    seed: int


@dataclass(frozen=True)
class Split:
    ranked: Sequence[Item]
    held_out: Sequence[Item] = ()


def split(inside: Inside, items: Sequence[Item], what: str, plan: Plan, notes: list[str]) -> Split:
    """Prompts of one group stay on one side."""
    groups: dict[str, list[Item]] = {}
    drawn = Random(plan.seed).sample(
        list(items), min(len(items), 8 * (plan.items + _MOST_HELD_OUT))
    )
    for item, _ in inside.fitting(drawn, REPLY_TOKENS, notes):
        groups.setdefault(item.group or item.input_key, []).append(item)
    if any(len(own) > 1 for own in groups.values()):
        what, remedy = f"groups of {what}", "Add more, or pass --column group="
    elif sum(map(len, groups.values())) < len(drawn):
        what, remedy = f"{what} that fit the window of {inside.name}", "Shorten them."
    else:
        what, remedy = f"distinct {what}", "Add more."
    require_enough(len(groups), _FEWEST, what, remedy)
    firsts = [own[0] for own in groups.values()]
    cut = min(plan.items, len(firsts) // 2)
    return Split(firsts[:cut], firsts[cut : cut + _MOST_HELD_OUT])


def check(inside: Inside, plan: Plan) -> None:
    if plan.ablate == "uniform":
        queries(inside.learner.skeleton)
    if 2 * plan.group > inside.layers * inside.heads:
        raise InputError(f"{inside.name} has too few heads for a group of {plan.group}. Lower it.")


def _excess(effects: Effects, plan: Plan) -> Tensor:
    own = effects.kl if plan.score == "kl" else effects.angle
    return own[..., 0] - own[..., 1]


def explain(
    inside: Inside,
    candidate: Inside | None,
    prompts: Split,
    controls: Split,
    plan: Plan,
    tell: Tell,
) -> list[Finding]:
    def rows(model: Inside) -> list[list[list[int]]]:
        return [[model.prompt(x.messages) for x in own.ranked] for own in (prompts, controls)]

    sweep = Sweep(inside, rows(inside), plan.ablate)
    effects = sweep.effects([], tell)
    scores = _excess(effects, plan)
    group: list[Head] = findings.highest(scores, 1)
    while len(group) < plan.group:
        joint = findings.highest(_excess(sweep.effects(group, tell), plan), plan.group)
        group.append(next(each for each in joint if each not in group))
    found = [findings.ranking(effects, scores, group, len(prompts.ranked))]
    if prompts.held_out:
        ablator, rng = Ablator(inside.module, plan.ablate), Random(plan.seed)
        found.append(
            confirmation(inside, ablator, group, prompts.held_out, controls.held_out, rng, tell)
        )
        del ablator
    if candidate is not None:
        outputs = [inside.last_heads(rows(inside)[0])]
        del sweep
        inside.release()
        after = _excess(Sweep(candidate, rows(candidate), plan.ablate).effects([], tell), plan)
        outputs.append(candidate.last_heads(rows(candidate)[0]))
        found.append(findings.movement(scores, after, outputs))
    return found
