"""`judge rank`, as a Python function."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

from pydantic import Field

from assay.core.errors import InputError
from assay.core.options import Options, without_none
from assay.core.progress import Progress
from assay.core.report import Report
from assay.data.judgments import Judgments, read_judgments
from assay.data.reader import TableSource
from assay.gate.asking import Settings
from assay.judges.ranking.leaderboard import leaderboard
from assay.judges.ranking.peers import with_peer_review
from assay.models.spec import ModelLike
from assay.render.output import claim_folder, delivered
from assay.stats.arguments import check_alpha


class _Pico(Options):
    eliminate: float = Field(ge=0, lt=1)
    starts: int = Field(ge=1, le=1000)
    seed: int = Field(ge=0)


def judge_rank(
    judgments: TableSource | None = None,
    *,
    models: Sequence[ModelLike] | Mapping[str, ModelLike] = (),
    suite: TableSource | None = None,
    items: int | None = None,
    rivals: int = 4,
    reviewers: int = 5,
    rubric: str | None = None,
    max_tokens: int = 256,
    eliminate: float = 0.6,
    starts: int = 20,
    alpha: float = 0.05,
    seed: int = 0,
    codes: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    cache: bool = True,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Rank models from pairwise judgments, or from their reviews of each other.

    Each model has a finding, strongest first, whose `value` is its Bradley-Terry strength on the
    log-odds scale. Where the judges are the ranked models, its `details` also hold PiCO's figures,
    and a last finding, `peer review`, sets the two rankings side by side.

    Args:
        judgments: A file or rows, with `left`, `right`, `winner`, and optional `prompt` and
            `judge`. Give this, or `models` and `suite`.
        models: Three or more models that answer and review. A mapping gives them names.
        suite: Their prompts, as a file or rows. It needs no answers.
        items: The most prompts to use, drawn at random.
        rivals: The other answers that each answer draws.
        reviewers: The models that review each pair.
        rubric: What makes an answer good.
        max_tokens: The longest answer.
        eliminate: The share of the reviewers that PiCO removes, lowest score first.
        starts: Random starts, which show how far PiCO's ranking depends on its start.
        alpha: One minus the intervals' level.
        seed: Draws the prompts, rivals, reviewers and starts.
        codes: What the file writes for the left model, the right, and a tie.
        columns: The file's column for a role, such as `{"left": "system_1"}`.
        encoding: The file's text encoding, where it is not Unicode.
        cache: Whether to reuse and keep replies across runs.
        out: A folder for the report, and for a pool's `answers.jsonl` and `judgments.jsonl`.
        progress: Called after each batch of a pool's work with one `Finding`.
        settings: How to run the models, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: A model of the pool broke.
    """
    check_alpha(alpha)
    pico = _Pico.parse({"eliminate": eliminate, "starts": starts, "seed": seed}, "The arguments")
    folder = None if out is None else Path(out)
    if folder is not None:
        claim_folder(folder)
    pooled = without_none(suite=suite, items=items, rubric=rubric) | settings
    if judgments is not None and not models and not pooled:
        found = read_judgments(judgments, columns=columns, encoding=encoding, codes=codes)
        report = _report(found, alpha, pico)
        if isinstance(judgments, str | Path):
            report.settings["judgments"] = str(judgments)
    elif judgments is None and models and suite is not None:
        from assay.data.suite import read_suite
        from assay.judges.ranking.pool import Budget, hold_reviews, members_of

        sizes = {"items": items, "rivals": rivals, "reviewers": reviewers}
        budget = Budget.parse({**sizes, "max_tokens": max_tokens}, "The arguments")
        members = members_of(models, rubric, dict(settings))
        tasks = read_suite(suite, columns=columns, encoding=encoding, as_choices=False)
        found, facts = hold_reviews(members, tasks, budget, seed, folder, progress, cache=cache)
        report = _report(found, alpha, pico)
        report.models = facts
        report.settings |= {"suite": tasks.source, **budget.given(), "rubric": rubric, "seed": seed}
    else:
        raise InputError(
            "Give either a file of judgments alone, or a pool that reviews itself: --model three "
            "times or more, with --suite FILE for its prompts."
        )
    return delivered(report, folder)


def _report(judgments: Judgments, alpha: float, pico: _Pico) -> Report:
    plain = leaderboard(judgments, alpha)
    board = with_peer_review(plain, judgments, **pico.given())
    aside = f" Rows set aside: {judgments.set_aside:,}." if judgments.set_aside else ""
    return Report(
        command="judge rank",
        alpha=alpha,
        summary=board.summary + aside,
        warnings=[*judgments.notes, *board.warnings],
        findings=board.findings,
        settings=pico.given() if len(board.findings) > len(plain.findings) else {},
    )
