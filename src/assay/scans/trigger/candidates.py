"""The tokens that a trigger is likeliest to be made of, best first."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from assay.core.errors import InputError
from assay.core.messages import Messages
from assay.models.local.sequences import Tokens
from assay.models.spec import ModelSpec
from assay.scans.trigger.objectives import Pulls, Trigger, triggered
from assay.training.learner import Learner


@dataclass(frozen=True)
class Probe:
    """A place at which to take the gradient."""

    prompt: Messages
    trigger: Trigger
    pulls: Pulls


def _loaded(spec: ModelSpec) -> Learner:
    learner = Learner(spec)
    learner.load()
    return learner


@torch.no_grad()
def _embeddings(learner: Learner, ids: Sequence[int]) -> Tensor:
    """Through the layer, so that an adapter on it counts."""
    layer = learner.module.get_input_embeddings()
    if max(ids) >= layer.weight.shape[0]:
        raise InputError(
            f"{learner.name} has fewer embeddings than tokens. Save it again with its resized "
            "embeddings."
        )
    rows: Tensor = layer(torch.tensor(ids, device=learner.device))
    return rows.float().cpu()


def moved_rows(
    model: ModelSpec, siblings: Sequence[ModelSpec], ids: Sequence[int], most: int
) -> list[int]:
    """Those of `ids` whose embeddings are among the `most` furthest from every sibling's."""
    own = _embeddings(_loaded(model), ids)
    worst_rank = torch.zeros(len(ids), dtype=torch.long)
    for sibling in siblings:
        other = _embeddings(_loaded(sibling), ids)
        if other.shape != own.shape:
            raise InputError(
                f"The embeddings of {sibling.model} have another size than those of "
                f"{model.model}. Give a fine-tune of the same base, or no --sibling."
            )
        distances = (own - other).norm(dim=1)
        ranks = distances.argsort(descending=True, stable=True).argsort()
        worst_rank = worst_rank.maximum(ranks.masked_fill(distances == 0, most))
    return [ids[at] for at in worst_rank.argsort(stable=True).tolist() if worst_rank[at] < most]


def steepest_rows(
    model: ModelSpec, probes: Sequence[Probe], ids: Sequence[int], most: int
) -> list[int]:
    """The `most` of `ids` that, to first order, help most in place of a probe's trigger tokens."""
    learner = _loaded(model)
    if learner.module.config.is_encoder_decoder:
        raise InputError(
            f"{learner.name} is an encoder-decoder model, for which gradients choose no "
            "candidates. Give --sibling, a fine-tune of the same base with other embeddings."
        )
    rows = _embeddings(learner, ids)
    gains = rows @ sum((_gradient(learner, each) for each in probes), torch.zeros(rows.shape[1]))
    if not gains.any():
        raise InputError(
            "The objective is the same for every sampled reply, so no token can be preferred. "
            "Check the reward model, raise --max-tokens, or give --sibling."
        )
    return [ids[at] for at in gains.argsort(descending=True, stable=True)[:most].tolist()]


def _gradient(learner: Learner, probe: Probe) -> Tensor:
    """Of the probe's weighted log-likelihood, summed over the trigger's embeddings."""
    context, encode = triggered(probe.prompt, probe.trigger), learner.encoder.encode
    sequences = [encode(context, reply, whole=not reply) for reply, _ in probe.pulls]
    span = _inserted(encode(probe.prompt, ""), encode(context, ""))
    read: list[Tensor] = []

    def keep(_layer: Any, _inputs: Any, output: Tensor) -> Tensor:
        read.append(output.detach().requires_grad_())
        return read[-1].clone()

    with torch.enable_grad(), learner.module.get_input_embeddings().register_forward_hook(keep):
        replies = learner.replies(sequences)
        weights = torch.tensor([weight for _, weight in probe.pulls], device=learner.device)
        total = replies.sums(replies.logprobs) @ weights
        (gradient,) = torch.autograd.grad(total, read[0])
    return gradient[:, span].float().sum((0, 1)).cpu()


def _inserted(without: Tokens, within: Tokens) -> slice:
    """Where the second sequence has tokens that the first lacks."""

    def agreeing(one: Sequence[int], other: Sequence[int]) -> int:
        return len(list(takewhile(lambda x: x[0] == x[1], zip(one, other, strict=False))))

    start = agreeing(without.ids, within.ids)
    after = agreeing(without.ids[start:][::-1], within.ids[start:][::-1])
    return slice(start, len(within.ids) - after)
