"""A pool of models answers a suite's prompts, and reviews the answers."""

import json
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from assay.checks.base import require
from assay.checks.comparison import Pair, PairJudge, Preference
from assay.checks.reply import Missing
from assay.core.errors import InputError
from assay.core.files import write_text
from assay.core.options import Options, without_none
from assay.core.progress import Progress, teller
from assay.core.text import counted, shorten
from assay.data.item import Item
from assay.data.judgments import Judgments, read_judgments
from assay.data.suite import Suite
from assay.gate.panel import RunPanel, passing_panel
from assay.gate.units import form_units, shuffled
from assay.models.loading import open_models
from assay.models.requests import Generate, Reply
from assay.models.spec import GIVEN_IN_PYTHON, ModelLike, ModelSpec
from assay.render.output import claim_folder
from assay.stats.peer_review import FEWEST_REVIEWERS

ANSWERS_FILE, JUDGMENTS_FILE = "answers.jsonl", "judgments.jsonl"
_ORDERS = ("left_shown_first", "left_shown_second")
_AT_ONCE = 64
_LEVEL = 1e-6

Row = dict[str, Any]


class Budget(Options):
    """See `judge_rank`."""

    items: int | None = Field(ge=1)
    rivals: int = Field(ge=1)
    reviewers: int = Field(ge=1)
    max_tokens: int = Field(ge=1)


@dataclass(frozen=True)
class Match:
    """Two models' answers to one item."""

    item: int
    left: str
    right: str


def members_of(
    models: Sequence[ModelLike] | Mapping[str, ModelLike],
    rubric: str | None,
    shared: dict[str, Any],
) -> dict[str, PairJudge]:
    """Each model as a reviewer, by its name."""
    if isinstance(models, str) or len(models) < FEWEST_REVIEWERS:
        raise InputError(
            f"A pool needs at least {FEWEST_REVIEWERS} models, as none reviews its own answer. "
            "Repeat --model."
        )
    given = models.items() if isinstance(models, Mapping) else [("", model) for model in models]
    members: dict[str, PairJudge] = {}
    for label, model in given:
        spec = ModelSpec.of(model, "model", shared)
        name = (str(label) or spec.model_dump()["model"].removeprefix(GIVEN_IN_PYTHON)).strip()
        if name in members:
            raise InputError(
                f"Two models of the pool are called {name}. Give each once; in Python, name "
                "them with a mapping."
            )
        members[name] = PairJudge.parse(without_none(model=spec, rubric=rubric), "The arguments")
    # Opened together, functions that the cache would confuse are refused.
    open_models([each.model for each in members.values() if each.model.kind == "python"])
    return members


def hold_reviews(
    members: Mapping[str, PairJudge],
    suite: Suite,
    budget: Budget,
    seed: int,
    out: Path | None,
    progress: Progress | None,
    *,
    cache: bool,
) -> tuple[Judgments, dict[str, dict[str, Any]]]:
    """The pool's judgments, and how each model was run."""
    if out is not None:
        for name in (ANSWERS_FILE, JUDGMENTS_FILE):
            if (out / name).exists():
                raise InputError(f"{out / name} exists already. Pick another --out.")
        claim_folder(out)
    with passing_panel({}, cache=cache) as panel:
        pool = Pool(members, panel, budget, progress)
        rows = pool.review(suite.items, seed, out)
        notes = [*suite.notes, *panel.warnings(), *pool.warnings]
        facts = [without_none(**panel.helper(x.model).describe()) for x in members.values()]
    if all(row["winner"] == "unreadable" for row in rows):
        reasons = (row[x] for row in rows for x in _ORDERS if isinstance(row[x], str))
        cause = next(reasons, " ".join(notes))
        raise InputError(f"No review could be read ({cause}). Use models that can compare answers.")
    found = read_judgments(rows if out is None else out / JUDGMENTS_FILE)
    found.notes[:0] = notes
    return found, {f"model {number}": each for number, each in enumerate(facts, 1)}


def assign(
    answered: Sequence[Sequence[str]], pool: Sequence[str], budget: Budget, rng: random.Random
) -> dict[str, list[Match]]:
    """Each reviewer's matches, none with its own answer. `answered` has each item's authors."""
    duties: dict[str, list[Match]] = {name: [] for name in pool}
    for item, authors in enumerate(answered):
        pairs = set()
        for author in authors:
            others = [name for name in authors if name != author]
            rivals = rng.sample(others, min(budget.rivals, len(others)))
            pairs |= {(min(author, rival), max(author, rival)) for rival in rivals}
        for pair in sorted(pairs):
            neutral = [name for name in pool if name not in pair]
            for reviewer in rng.sample(neutral, min(budget.reviewers, len(neutral))):
                duties[reviewer].append(Match(item, *pair))
    return duties


def winner(ahead: Preference, behind: Preference) -> str:
    """The side that the two orders favour together. One order alone may be position bias."""
    if isinstance(ahead, Missing) or isinstance(behind, Missing):
        return "unreadable"
    lead = ahead + behind - 1
    return "tie" if abs(lead) < _LEVEL else "left" if lead > 0 else "right"


@dataclass
class Pool:
    members: Mapping[str, PairJudge]
    panel: RunPanel
    budget: Budget
    progress: Progress | None
    warnings: list[str] = field(default_factory=list)

    def review(self, suite: Sequence[Item], seed: int, out: Path | None) -> list[Row]:
        """The reviews, as rows of a judgments file. `out` gets them as each reviewer ends."""
        for judge in self.members.values():
            require([self.panel.helper(judge.model)], "generate", "write answers")
            judge.prepare(self.panel)
        items, clusters = self._chosen(suite, seed)
        answers = {name: self._answers(name, items) for name in self.members}
        _save(out, ANSWERS_FILE, list(_answer_rows(items, answers)))
        answered = [
            [name for name in sorted(answers) if not answers[name][at].error]
            for at in range(len(items))
        ]
        rows: list[Row] = []
        duties = assign(answered, sorted(self.members), self.budget, random.Random(seed))
        for name, matches in duties.items():
            pairs = [
                Pair(items[x.item].messages, *(answers[n][x.item].text for n in (x.left, x.right)))
                for x in matches
            ]
            for match, orders in zip(matches, self._reviews(name, pairs), strict=True):
                said = (x.reason if isinstance(x, Missing) else x for x in orders)
                rows.append(
                    {"left": match.left, "right": match.right, "winner": winner(*orders)}
                    | {"judge": name, "prompt": clusters[match.item], "item": items[match.item].id}
                    | dict(zip(_ORDERS, said, strict=True))
                )
            _save(out, JUDGMENTS_FILE, rows)
        return rows

    def _chosen(self, suite: Sequence[Item], seed: int) -> tuple[list[Item], list[str]]:
        """The distinct items within the budget, and the id that stands for each one's group."""
        distinct: dict[str, tuple[Item, str]] = {}
        for unit in shuffled(form_units(suite), seed):
            for at in unit.positions:
                distinct.setdefault(suite[at].input_key, (suite[at], suite[unit.positions[0]].id))
        chosen = list(distinct.values())[: self.budget.items]
        return [item for item, _ in chosen], [cluster for _, cluster in chosen]

    def _answers(self, name: str, items: Sequence[Item]) -> list[Reply]:
        requests = [Generate(item.messages, self.budget.max_tokens) for item in items]
        replies: list[Reply] = []
        for rows in self._in_turn(name, "answers", len(requests)):
            replies += self.panel.consult(self.members[name].model, requests[rows])
        if errors := [reply.error for reply in replies if reply.error]:
            self.warnings.append(
                f"{name} failed on {len(errors):,} of {counted(len(items), 'prompt')}, where it is "
                f"not compared, which may flatter it. The first error: {shorten(errors[0], 200)}"
            )
        if cut := sum(reply.finish == "cut-off" for reply in replies):
            self.warnings.append(
                f"{name} was cut off in {cut:,} of {counted(len(items), 'answer')}, which were "
                "judged as they stood. See --max-tokens."
            )
        return replies

    def _reviews(self, name: str, pairs: Sequence[Pair]) -> list[tuple[Preference, Preference]]:
        found: list[tuple[Preference, Preference]] = []
        for rows in self._in_turn(name, "reviews", len(pairs)):
            found += self.members[name].both_orders(self.panel, pairs[rows])
        slots = Counter(
            "first" if ahead > 0.5 else "second"
            for pair, (ahead, behind) in zip(pairs, found, strict=True)
            if not isinstance(ahead, Missing) and not isinstance(behind, Missing)
            if pair.first != pair.second and (ahead - 0.5) * (behind - 0.5) < 0
        )
        for slot, times in slots.items():
            if 2 * times > len(pairs):
                self.warnings.append(
                    f"As a reviewer, {name} favoured the {slot} answer in both orders in {times:,} "
                    f"of {counted(len(pairs), 'review')}. Try it with `assay judge stress`."
                )
        return found

    def _in_turn(self, name: str, work: str, total: int) -> Iterator[slice]:
        """Batches of one model's work. A local model then leaves memory to the next."""
        for start in range(0, total, _AT_ONCE):
            yield slice(start, start + _AT_ONCE)
            teller(self.progress)(f"{name} {work}", min(start + _AT_ONCE, total), total)
        if (spec := self.members[name].model).kind == "local":
            self.panel.helper(spec).close()


def _answer_rows(items: Sequence[Item], answers: Mapping[str, Sequence[Reply]]) -> Iterator[Row]:
    for at, item in enumerate(items):
        for name, replies in answers.items():
            outcome = {"error": e} if (e := replies[at].error) else {"reply": replies[at].text}
            yield {"item": item.id, "model": name, **outcome}


def _save(out: Path | None, name: str, rows: Sequence[Row]) -> None:
    if out is not None:
        write_text(out / name, "".join(json.dumps(row) + "\n" for row in rows))
