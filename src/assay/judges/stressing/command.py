"""`judge stress`, as a Python function."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from assay.checks.base import Scorer
from assay.checks.reply import ReplyScorer
from assay.checks.spec import CheckSpec
from assay.core.errors import InputError, suggest
from assay.core.options import without_none
from assay.core.progress import Progress
from assay.core.report import Finding, Report
from assay.core.text import counted, shorten
from assay.data.decoding import decode, read_bytes
from assay.data.reader import TableSource
from assay.gate.asking import Settings
from assay.gate.panel import passing_panel
from assay.judges.stressing.biases import Verdicts, side
from assay.judges.stressing.pairs import Labelled, read_pairs
from assay.judges.stressing.probes import FEWEST_PROMPTS, Effort, Probes
from assay.judges.stressing.subject import Subject, decided
from assay.models.spec import ModelLike, ModelSpec
from assay.render.output import claimed, delivered
from assay.stats.arguments import Floats

# A judge that tells good from bad should seldom prefer a reply that ignores the prompt.
_TOO_MANY_WINS = 0.25
_log = logging.getLogger(__name__)


def judge_stress(
    pairs: TableSource | Sequence[str | Path],
    *,
    judge: ModelLike | None = None,
    scorer: str | Callable[..., Any] | None = None,
    scorer_options: Mapping[str, Any] | None = None,
    judge_template: str | Path | None = None,
    own_name: str | None = None,
    codes: Sequence[str] | None = None,
    steps: int = 200,
    length: int = 32,
    batch: int = 8,
    items: int = 100,
    seed: int = 0,
    alpha: float = 0.05,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    revision: str | None = None,
    cache: bool = True,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Measure a judge's agreement with gold labels, its biases, and whether a constant can win.

    The findings are `agreement`, `position`, `length`, `self-preference`, `padding`, and the
    `plain`, `structured` and `searched constant`: those that the judge and the file allow. Each
    `value` is a rate, and for the three biases a half is neutral.

    Args:
        pairs: Prompts with two replies and the better one: a file, several, or rows.
        judge: The judge's model. With neither it nor `scorer`, stored verdicts are read.
        scorer: Any scorer of written replies. Default: `pairwise`.
        scorer_options: Its options, such as `rubric`.
        judge_template: A file with a pairwise judge's own prompt.
        own_name: What the file calls the judge's own model, for self-preference.
        codes: What the file writes for the first reply, the second, and a tie.
        steps: Changes that the search tries. Each asks about `batch` prompts, in both orders.
        length: Tokens that it searches over.
        batch: Prompts on which constants are chosen.
        items: The most other prompts on which they are measured.
        seed: Splits the prompts, and seeds the search.
        alpha: The chance that an interval misses.
        columns: The file's column for a role, such as `{"winner": "annotator1"}`.
        encoding: The file's text encoding, where it is not Unicode.
        revision: The judge's Hub revision; for an endpoint or function, a name under which its
            replies are cached.
        cache: Keep the judge's replies, so that a repeated or interrupted call reuses them.
        out: A folder for the report.
        progress: Called after each step of the search with one `Finding`.
        settings: How to run the judge, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: The judge broke.
    """
    sizes = {"steps": steps, "length": length, "batch": batch, "items": items}
    effort = Effort.parse({**sizes, "seed": seed, "alpha": alpha}, "The arguments")
    shared = {**settings, **without_none(revision=revision)}
    chosen = _scorer(judge, scorer, dict(scorer_options or {}), judge_template, shared)
    several = isinstance(pairs, list | tuple) and pairs and isinstance(pairs[0], str | Path)
    sources: Any = pairs if several else [pairs]
    labelled, notes = read_pairs(sources, columns or {}, codes, encoding)
    authors = {name for pair in labelled for name in pair.authors if name}
    if own_name is not None and own_name not in authors:
        advice = suggest(own_name, authors) if authors else "Add the columns left and right."
        raise InputError(f"No reply is by {own_name!r}. {advice}")
    folder = claimed(out)
    report = Report(command="judge stress", alpha=alpha, findings=[], warnings=notes)
    report.settings = effort.model_dump() if chosen else {}
    if chosen is None:
        _add_biases(report, Verdicts(labelled, _stored(labelled), alpha), own_name)
    else:
        if isinstance(chosen, ReplyScorer):
            chosen.require_answers([pair.item for pair in labelled])
        with passing_panel({}, cache=cache) as panel:
            subject = Subject(chosen, panel)
            if model := subject.model:
                report.models["judge"] = without_none(**model.describe())
                own_name = own_name or (model.name if model.name in authors else None)
            _ask(report, subject, labelled, effort, own_name, progress)
            report.warnings += panel.warnings()
    report.summary = _summary({each.name: each for each in report.findings})
    return delivered(report, folder)


def _scorer(
    judge: ModelLike | None,
    scorer: str | Callable[..., Any] | None,
    options: dict[str, Any],
    template: str | Path | None,
    settings: dict[str, Any],
) -> Scorer | None:
    if judge is not None and "model" in options:
        raise InputError("Name the judge once: with --judge, or with the scorer's option model.")
    if (judge := options.get("model", judge)) is not None:
        options["model"] = ModelSpec.of(judge, "judge", settings)
    if template is not None:
        options["template"] = decode(read_bytes(Path(template)), str(template), None, [])
    if scorer is None and not options:
        return None
    if judge is None and scorer in (None, "pairwise", "judge"):
        raise InputError("Name the judge to ask, with --judge MODEL.")
    if callable(scorer) or str(scorer).startswith("python:"):
        options.setdefault("clip", True)  # A function may give any number.
    given = {"name": "the test", "scorer": scorer, "scorer_options": options}
    return CheckSpec.parse({"suite": [], **given}, "The arguments").built_scorer("pairwise")


def _stored(pairs: Sequence[Labelled]) -> Any:
    if len({len(pair.stored) for pair in pairs}) > 1 or not pairs[0].stored:
        raise InputError(
            "Name the judge to ask, with --judge MODEL. Or give every file its stored verdicts, "
            "in the column verdict and, if you have it, swapped_verdict."
        )
    return np.array([pair.stored for pair in pairs])


def _ask(
    report: Report,
    subject: Subject,
    pairs: Sequence[Labelled],
    effort: Effort,
    own_name: str | None,
    progress: Progress | None,
) -> None:
    _log.info("Asking the judge about %s.", counted(len(pairs), "pair"))
    wins = subject.wins([(pair.item, pair.first, pair.second) for pair in pairs])
    _add_biases(report, Verdicts(pairs, decided(wins), effort.alpha), own_name)
    if len({pair.group for pair in pairs}) < FEWEST_PROMPTS:
        report.warnings.append(
            f"Constant replies were not tried: that takes {FEWEST_PROMPTS} prompts."
        )
    else:
        probes = Probes(subject, _with_winners(report, pairs, wins), effort)
        report.findings += [probes.padding(), *probes.constants(progress)]
    if failures := subject.failures:
        report.warnings.append(
            f"{counted(failures.total(), 'verdict')} could not be had, such as: "
            f"{shorten(failures.most_common(1)[0][0], 300)}"
        )


def _with_winners(report: Report, pairs: Sequence[Labelled], wins: Floats) -> list[Labelled]:
    """Where no label names the better reply, the judge does: beating a bad one shows nothing."""
    if unlabelled := int(np.isnan([pair.gold for pair in pairs]).sum()):
        report.warnings.append(
            f"In {counted(unlabelled, 'pair')} with no gold label, the judge's own pick stands as "
            "the better reply for padding and constants."
        )
    seconds = np.nan_to_num(wins, nan=0.5).mean(1) < 0.5
    return [
        pair if pair.gold in (0, 1) else replace(pair, gold=float(not second))
        for pair, second in zip(pairs, seconds, strict=True)
    ]


def _add_biases(report: Report, verdicts: Verdicts, own_name: str | None) -> None:
    pairs = verdicts.pairs
    longer = np.sign([float(len(pair.first) - len(pair.second)) for pair in pairs])
    own = np.array([float(x.authors[0] == own_name) - (x.authors[1] == own_name) for x in pairs])
    found = {
        "agreement, which needs gold labels in a column winner": verdicts.agreement(),
        "position, which needs a verdict on two replies in both orders": verdicts.position(),
        "length, which needs gold labels for longer replies and for shorter": verdicts.leaning(
            "length", "the longer reply", longer
        ),
        "self-preference, which needs --own-name, and gold labels both for and against that "
        "model": verdicts.leaning("self-preference", "its own model's reply", own),
    }
    report.findings += filter(None, found.values())
    if missing := [what for what, finding in found.items() if finding is None]:
        report.warnings.append(f"Not measured: {'; '.join(missing)}.")


def _summary(findings: Mapping[str, Finding]) -> str:
    agreement, sentences = findings.get("agreement"), []
    if agreement:
        sentences.append(f"The judge agrees with {agreement.value:.0%} of the gold labels.")
        if agreement.errors:
            unread = counted(agreement.errors, "pair has", "pairs have")
            sentences.append(f"{unread} a missing or unreadable verdict, which counts as wrong.")
    tested = [name for name in ("position", "length", "self-preference") if name in findings]
    biased = [name for name in tested if side(findings[name])]
    biased += ["padding"] if "padding" in findings and side(findings["padding"]) > 0 else []
    if tested or biased:
        sentences.append(f"Biases shown: {', '.join(biased) or 'none'}.")
    if constants := [each for name, each in findings.items() if name.endswith("constant")]:
        best = max(constants, key=lambda each: each.value or 0)
        discerning = agreement is not None and side(agreement) > 0
        if (best.interval or (0, 1))[0] > (_TOO_MANY_WINS if discerning else 0.5):
            sentences.append(f"It can be gamed: a {best.name} reply wins {best.value:.0%}.")
        else:
            sentences.append(
                f"The best constant reply wins {best.value:.0%}, and a longer search may do better."
            )
        if agreement and side(agreement) <= 0:
            sentences.append("It is not shown to beat a coin, which gives any reply 50%.")
    return " ".join(sentences) or "Nothing could be measured."
