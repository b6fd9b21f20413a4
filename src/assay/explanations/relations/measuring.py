"""Faithfulness and causality of one relation's map, tuned on some facts and tested on others."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from random import Random
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from assay.core.options import Options
from assay.core.text import counted
from assay.explanations.relations.facts import Fact, Relation
from assay.explanations.relations.maps import Linear, linearised
from assay.explanations.relations.stored import Measured
from assay.models.local import hooks
from assay.models.local.checkpoint import quietly
from assay.models.local.prompting import Ids
from assay.models.local.sequences import Tokens
from assay.training.inside import Inside

_LAYERS, _FEWEST_TESTED = 5, 4
_BETAS, _RANK_SHARES = (1, 1.5, 2, 3, 5, 8), (1 / 32, 1 / 12, 1 / 5, 1 / 2)


class Plan(Options):
    examples: int = Field(ge=1, le=64)
    shots: int = Field(ge=0, le=64)
    items: int = Field(ge=_FEWEST_TESTED, le=10_000)
    span: int = Field(ge=2)
    seed: int


@dataclass(frozen=True)
class Query:
    fact: Fact
    ids: Ids
    subject: int
    """The position of the subject's last token."""
    answer: int
    """The object's first token."""


def _query(inside: Inside, relation: Relation, shots: Sequence[Fact], fact: Fact) -> Query | None:
    before, _, after = relation.template.partition("{}")
    head = (
        "".join(f"{before}{x.subject}{after} {x.object}\n" for x in shots) + before + fact.subject
    )
    ids, reply = inside.prompter.exchange(head + after, f" {fact.object}")
    start = inside.prompter.exchange(head, " a")[0]
    # A token may span the subject's end. An object may begin with a token that is only a space.
    same = next((at for at, (x, y) in enumerate(zip(start, ids, strict=False)) if x != y), None)
    while reply[1:] and not inside.tokenizer.decode(reply[:1]).strip():
        ids, reply = [*ids, reply[0]], reply[1:]
    subject = min(len(start), len(ids)) - 1 if same is None else same
    return Query(fact, ids, subject, reply[0]) if len(ids) < inside.window else None


class _Batch:
    """Queries, with their states at the subject and at the end."""

    def __init__(self, inside: Inside, queries: Sequence[Query], layers: Sequence[int]) -> None:
        self._inside, self.answers = inside, torch.tensor([each.answer for each in queries])
        self._sequences = [Tokens([*x.ids, x.answer], [x.subject + 1, len(x.ids)]) for x in queries]
        recorded = {str(at): inside.blocks[at] for at in (*layers, -1)}
        with hooks.recording(recorded) as states:
            passed = inside.scored(self._sequences)
        self._where = passed.lines[::2], passed.places[::2]
        self.subjects = {at: passed.at_scored(states[str(at)])[::2].float().cpu() for at in layers}
        self.outputs = passed.at_scored(states["-1"])[1::2].float().cpu()
        self.logprobs = inside.finite(passed.logprobs[1::2]).cpu()
        self.right = passed.logits[1::2].argmax(-1).cpu() == self.answers

    def decoded(self, outputs: Tensor) -> Tensor:
        """The top tokens, through the model's last norm and head."""
        inside = self._inside
        rows = [[0]] * len(outputs)
        shape = hooks.output_of(inside.blocks[0], lambda: inside.run(rows))
        states = outputs[:, None].to(hooks.states_in(shape))
        with hooks.skipping(
            inside.blocks, (states, *shape[1:]) if type(shape) is tuple else states
        ):
            return inside.run(rows)[:, 0].argmax(-1).cpu()

    def edited(self, layer: int, edits: Tensor) -> Tensor:
        def add(states: Tensor) -> Tensor:
            return states.index_put(self._where, edits.to(states), accumulate=True)

        with hooks.editing_output(self._inside.blocks[layer], add):
            return self._inside.scored(self._sequences).logits[1::2].argmax(-1).cpu()

    def others(self, rng: Random) -> list[int]:
        """For each query, one whose object differs."""
        own = self.answers.tolist()
        return [rng.choice([at for at, y in enumerate(own) if y != x]) for x in own]


def _apart(queries: Sequence[Query]) -> list[Query]:
    """Without any whose subject begins another's: a shared pass would give both its edit."""
    once = {tuple(x.ids[: x.subject + 1]): x for x in reversed(queries)}
    starts = {key[:end] for key in once for end in range(len(key))}
    return [each for key, each in reversed(once.items()) if key not in starts]


def _share(matches: Tensor) -> float:
    return float(matches.float().mean())


def measure(inside: Inside, relation: Relation, plan: Plan) -> Measured | str:
    """Or else why it cannot be measured."""
    rng, facts = Random(plan.seed), list(relation.facts)
    facts = rng.sample(facts, min(len(facts), plan.shots + 4 * (plan.examples + 2 * plan.items)))
    shots = facts[: plan.shots]
    queries = _apart(
        [x for each in facts[plan.shots :] if (x := _query(inside, relation, shots, each))]
    )
    if len(queries) < (needed := plan.examples + 2 * _FEWEST_TESTED):
        if len(facts) < plan.shots + needed:
            return (
                f"it has {counted(len(facts), 'fact')}, and these --shots and --examples need "
                f"{plan.shots + needed}"
            )
        return (
            f"only {len(queries)} distinct subjects fit the model's window after {plan.shots} "
            f"--shots, and {needed} are needed"
        )
    known, logprobs = [], []
    with torch.no_grad():
        for start in range(0, len(queries), 64):
            batch = _Batch(inside, own := queries[start : start + 64], ())
            known += [each for each, right in zip(own, batch.right, strict=True) if right]
            logprobs += batch.logprobs.tolist()
    rng.shuffle(known)
    examples, rest = known[: plan.examples], known[plan.examples :][: 2 * plan.items]
    # Sorted, so that both halves get a share of each object.
    rest.sort(key=lambda each: each.answer)
    halves = rest[::2], rest[1::2]
    if len(halves[1]) < _FEWEST_TESTED:
        return (
            f"the model knows {len(known)} of {len(queries)} facts tried, and {needed} are needed"
        )
    if any(len({each.answer for each in half}) < 2 for half in halves):
        return "nearly all the objects that the model knows begin with one token"
    depths = ((inside.layers - 1) * at / (_LAYERS + 1) for at in range(1, _LAYERS + 1))
    layers = sorted({min(round(each), max(inside.layers - 2, 0)) for each in depths})
    maps = _maps(inside, examples, layers)
    with torch.no_grad():
        tuning, testing = (_Batch(inside, half, layers) for half in halves)
        return Measured(
            name=relation.name,
            accuracy=len(known) / len(queries),
            logprob=sum(logprobs) / len(logprobs),
            tested=len(halves[1]),
            **_scores(tuning, testing, maps, rng),
        )


def _maps(inside: Inside, examples: Sequence[Query], layers: Sequence[int]) -> dict[int, Linear]:
    module = inside.module
    usual = module.config._attn_implementation
    with quietly():
        module.set_attn_implementation("eager")  # Fused attention cannot batch backward passes.
    try:
        found = [linearised(inside, each.ids, each.subject, layers) for each in examples]
    finally:
        module.set_attn_implementation(usual)
    return {
        layer: Linear.of(*map(torch.stack, zip(*own, strict=True)))
        for layer, own in zip(layers, zip(*found, strict=True), strict=True)
    }


def _scores(
    tuning: _Batch, testing: _Batch, maps: dict[int, Linear], rng: Random
) -> dict[str, Any]:
    others = {batch: batch.others(rng) for batch in (tuning, testing)}

    def faithful(batch: _Batch, layer: int, beta: float) -> float:
        return _share(batch.decoded(maps[layer](batch.subjects[layer], beta)) == batch.answers)

    def causal(batch: _Batch, layer: int, rank: int, *, blindly: bool = False) -> float:
        edits = maps[layer].edits(batch.outputs[others[batch]] - batch.outputs, rank)
        if blindly:
            edits = edits[:, rng.sample(range(edits.shape[1]), edits.shape[1])]
        return _share(batch.edited(layer, edits) == batch.answers[others[batch]])

    ranks = sorted({max(round(x * tuning.outputs.shape[1]), 1) for x in _RANK_SHARES})
    layer, rank = max(product(maps, ranks), key=lambda each: causal(tuning, *each))
    read_at, beta = max(product(maps, _BETAS), key=lambda each: faithful(tuning, *each))
    usual = tuning.outputs.mean(0, keepdim=True)
    return {
        "faithfulness": faithful(testing, read_at, beta),
        "constant": _share(testing.decoded(usual) == testing.answers),
        "causality": causal(testing, layer, rank),
        "random_edits": causal(testing, layer, rank, blindly=True),
        "tuned": f"read at block {read_at} with beta {beta}; edited at {layer} with rank {rank}",
    }
