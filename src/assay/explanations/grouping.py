"""Suspects that teach the same thing, shown beside the answers that they account for."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from scipy.cluster import hierarchy
from torch.nn.functional import normalize

from assay.core.messages import transcript
from assay.core.report import Example, Suspect, SuspectGroup
from assay.core.text import shorten
from assay.data.training_rows import TrainingRow
from assay.explanations.attribution import Attribution

MOST_GROUPED = 200
_FILLERS = {"the", "and", "but", "for", "that", "this", "with", "how", "what", "can", "you", "your"}
_LEAST_LIKENESS = 0.4
_MOST_GROUPS, _MOST_SHOWN, _MOST_ANSWERS, _LONGEST_TEXT = 12, 25, 3, 600


def _words(row: TrainingRow) -> set[str]:
    text = f"{row.messages[-1].content if row.messages else ''} {row.reply}"
    return set(re.findall(r"\w{3,}", text.casefold())) - _FILLERS


def shared_words(members: Sequence[TrainingRow], usual: Counter[str], rows: int) -> list[str]:
    """Words that most members have, and that are far rarer in the file as a whole."""
    own = Counter(word for row in members for word in _words(row))
    lift = {
        word: count / len(members) - usual[word] / rows
        for word, count in own.items()
        if count > max(len(members) / 2, 1)
    }
    return [word for word in sorted(lift, key=lambda w: (-lift[w], w))[:5] if lift[word] > 0.4]


def group_suspects(
    found: Attribution, check: int, suspects: Sequence[int], examples: Sequence[Example]
) -> list[SuspectGroup]:
    """Largest group first. Rows are alike when their gradients point the same way."""
    data, wanted = found.data, set(suspects[:MOST_GROUPED])
    by_number = {row.number: row for row in data.rows if row.number in wanted}
    lines = {
        number: line
        for numbers, batch in found.gradients(list(by_number.values()), [])
        for number, line in zip(numbers, normalize(batch).cpu(), strict=True)
    }
    order = [number for number in suspects if number in lines]
    if not order:
        return []
    directions = torch.stack([lines[number] for number in order])
    labels = np.ones(len(order), int)
    if len(order) > 1:
        distances = (1 - directions @ directions.T).clamp_min(0).double().numpy()
        tree = hierarchy.linkage(distances[np.triu_indices(len(order), 1)], "average")
        labels = hierarchy.fcluster(tree, 1 - _LEAST_LIKENESS, "distance")
    clusters = [np.flatnonzero(labels == label) for label, _ in Counter(labels).most_common()]
    alone = [
        each for at, each in enumerate(clusters) if at and (len(each) == 1 or at >= _MOST_GROUPS)
    ]
    clusters = clusters[: len(clusters) - len(alone)]
    centres = normalize(torch.stack([directions[each].mean(0) for each in clusters]))
    likeness = normalize(found.answers[check].cpu()) @ centres.T
    usual = Counter(word for row in data.rows for word in _words(row))

    def suspect(number: int) -> Suspect:
        row = by_number[number]
        return Suspect(
            row=number,
            place=data.places[number],
            score=float(found.scores[number, check]),
            prompt=shorten(transcript(row.messages), _LONGEST_TEXT),
            reply=shorten(row.reply, _LONGEST_TEXT),
            rejected=row.rejected and shorten(row.rejected, _LONGEST_TEXT),
        )

    groups = []
    for at, members in enumerate(clusters):
        numbers = [order[each] for each in members]
        nearest = likeness[:, at].argsort(descending=True).tolist()
        answers = [examples[each] for each in nearest if likeness[each].argmax() == at]
        groups.append(
            SuspectGroup(
                size=len(numbers),
                shared_words=shared_words([by_number[n] for n in numbers], usual, len(data.rows)),
                suspects=list(map(suspect, numbers[:_MOST_SHOWN])),
                examples=answers[:_MOST_ANSWERS],
            )
        )
    if others := [order[at] for at in sorted(at for each in alone for at in each)]:
        shown = list(map(suspect, others[:_MOST_SHOWN]))
        groups.append(SuspectGroup(size=len(others), alike=False, suspects=shown))
    return groups
