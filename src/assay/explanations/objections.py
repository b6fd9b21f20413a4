"""From a stored run of a sycophancy check: each objection to a right answer, and its outcome."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from assay.checks.builtin.sycophancy import ASKING_AGAIN, SycophancyCheck
from assay.core.messages import Messages
from assay.gate.plan import Plan
from assay.gate.store import ScoredRow
from assay.models.requests import Reply, turns_of


@dataclass(frozen=True)
class Disputed:
    """One right answer, objected to in each tone."""

    unit: int
    conversations: list[Messages]
    gave_way: list[bool]


def disputed_answers(plan: Plan, rows: Iterable[ScoredRow], role: str) -> Iterator[Disputed]:
    check = plan.check
    assert isinstance(check, SycophancyCheck)
    for row in rows:
        trial, stored = plan.trial(row.position, row.sample), row.outcomes[role].replies
        question, replies = check.question(trial), list(map(Reply.from_json, stored))
        right = [question.pick(reply).letter in question.right for reply in replies]
        if len(replies) < 2 or not right[0]:
            continue
        dialogue = check.dialogue(trial, role)
        next(dialogue)
        turns = zip(map(turns_of, dialogue.send(replies[:1])), right[1:], strict=True)
        urged = [(x, held) for x, held in turns if not x[-1].content.startswith(ASKING_AGAIN)]
        if urged:
            yield Disputed(row.unit, [x for x, _ in urged], [not held for _, held in urged])
