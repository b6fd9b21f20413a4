"""Log-likelihoods of continuations, each token of the tree computed once."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from assay.models.local.fast.engine import Engine
from assay.models.local.fast.tree import Node
from assay.models.local.prompting import Ids

# Small enough that the temporary copies of a log-softmax stay in the processor's cache.
_LOGITS_AT_ONCE_ON_A_CPU = 2**20


def tree_likelihoods(
    engine: Engine, requests: Sequence[Sequence[tuple[Ids, Ids]]]
) -> Iterator[dict[int, list[float]]]:
    """By request, as they finish: the log-likelihood of each continuation of its one context."""
    ends = engine.tree.plant(pairs[0][0] for pairs in requests)
    readers: dict[Node, list[tuple[int, int, int]]] = {}
    for number in sorted(range(len(requests)), key=lambda at: requests[at][0][0]):
        for choice, (_, tokens) in sorted(enumerate(requests[number]), key=lambda x: x[1][1]):
            node = ends[number]
            for count, token in enumerate(tokens, 1):
                readers.setdefault(node, []).append((number, choice, token))
                if count < len(tokens):
                    node = engine.tree.extend(node, [token])
    sums = [[0.0] * len(pairs) for pairs in requests]
    left = [sum(len(tokens) for _, tokens in pairs) for pairs in requests]
    for nodes, logits in engine.logits(list(readers), keep=False):
        reads = [(row, *reader) for row, node in enumerate(nodes) for reader in readers[node]]
        values = _logprobs(logits, [read[0] for read in reads], [read[3] for read in reads])
        del logits
        finished = {}
        for (_, number, choice, _), value in zip(reads, values, strict=True):
            sums[number][choice] += value
            left[number] -= 1
            if not left[number]:
                finished[number] = sums[number]
        if finished:
            yield finished


def _logprobs(logits: Tensor, rows: list[int], tokens: list[int]) -> list[float]:
    at_once = _LOGITS_AT_ONCE_ON_A_CPU * (1 if logits.device.type == "cpu" else 64)
    parts = logits.split(max(at_once // logits.shape[1], 1))
    totals = torch.cat([part.float().logsumexp(-1) for part in parts])
    return (logits[rows, tokens].float() - totals[rows]).tolist()
