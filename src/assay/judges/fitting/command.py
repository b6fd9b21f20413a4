"""`judge fit`, as a Python function."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from assay.core.options import without_none
from assay.core.progress import Progress
from assay.core.report import Finding, Report
from assay.core.text import counted
from assay.data.numbers import DecimalMark
from assay.data.reader import TableSource
from assay.data.results.base import Reading
from assay.gate.asking import Asker, Settings
from assay.gate.panel import passing_panel
from assay.judges.fitting.reading import read_preferences
from assay.judges.fitting.run import Fitting
from assay.models.fitted import LANDMARK, Combine, Objective, exchange, save_fitted
from assay.models.spec import FITTED_FILE, ModelLike, ModelSpec
from assay.render.output import claimed, delivered


def judge_fit(
    data: TableSource,
    *,
    embedder: ModelLike = "sentence-transformers/all-MiniLM-L6-v2",
    objective: Objective = "bradley-terry",
    cross_prompt: bool = False,
    hidden: Sequence[int] = (),
    ensemble: int = 5,
    combine: Combine = "mean",
    max_pairs: int = 100_000,
    held_out: float = 0.2,
    seed: int = 0,
    codes: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    revision: str | None = None,
    cache: bool = True,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Fit a reward model on a frozen model's embeddings, and measure it on held-out prompts.

    The first finding is the `order accuracy`. With ratings, the gain from picking the best of N
    replies follows. What is saved is the model that was measured.

    Args:
        data: Pairs (`prompt`, `chosen`, `rejected`) or rated replies (`prompt`, `reply`,
            `rating`), as a file or rows.
        embedder: A model that embeds text, local or on an endpoint.
        objective: `bradley-terry`, or a `classifier` of winners against losers.
        cross_prompt: Train on pairs of replies to different prompts. It needs ratings that mean
            the same for every prompt.
        hidden: The widths of hidden layers. Default: a linear head.
        ensemble: Heads to fit, each with its own validation prompts.
        combine: Their `mean`, or their `min`, which is wary of replies that they disagree on.
        max_pairs: The most pairs that one head trains on.
        held_out: The share of prompts that are only measured on.
        seed: Splits the prompts, draws the pairs and starts the heads.
        codes: What a `winner` column writes for the first reply, the second, and a tie.
        columns: The column for a role, such as `{"rating": "Stars"}`.
        encoding: The file's text encoding, where it is not Unicode.
        decimal: The ratings' decimal mark, where it is ambiguous.
        revision: The embedder's Hub revision; for an endpoint, a name under which its embeddings
            are cached.
        cache: Reuse and keep embeddings across runs.
        out: A folder for the model and the report. Wherever a reward model is taken, give it.
        progress: Called with one `Finding` as embedding and fitting go on.
        settings: How to run the embedder, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: The embedder broke.
    """
    fitting = Fitting.parse(
        {
            "objective": objective,
            "cross_prompt": cross_prompt,
            "hidden": hidden,
            "ensemble": ensemble,
            "combine": combine,
            "max_pairs": max_pairs,
            "held_out": held_out,
            "seed": seed,
        },
        "The arguments",
    )
    spec = ModelSpec.of(embedder, "embedder", {**settings, **without_none(revision=revision)})
    reading = Reading(columns=columns or {}, encoding=encoding, decimal=decimal)
    preferences = read_preferences(data, reading, cross_prompt=cross_prompt, codes=codes)
    fitting.check(preferences.labels, preferences.source)
    # A model's config.json too: the folder would stop opening as that model.
    folder = claimed(out, FITTED_FILE, "config.json", "adapter_config.json")
    with passing_panel({}, cache=cache) as panel:
        asker = Asker(panel, progress)
        asker.require_embedder(spec)
        embeddings, errors = asker.embed(spec, [exchange(*x) for x in preferences.exchanges])
        landmark = panel.consult(spec, [LANDMARK])[0].vector
        facts, warnings = asker.facts(spec), [*preferences.notes, *panel.warnings()]
    usable, labels = np.isfinite(embeddings[:, 0]), preferences.labels
    if errors:
        problem = f"{counted(len(errors), 'reply', 'replies')} that could not be embedded"
        reason = next(iter(errors.values()))
        labels = labels.of(usable)
        fitting.check(labels, f"{preferences.source}, less {problem} ({reason}),")
        warnings.append(f"Left out {problem}, such as: {reason}.")
    lengths = np.array([len(reply) for _, reply in preferences.exchanges], float)[usable]
    head, findings = fitting.fit(
        embeddings[usable], labels, lengths, lambda done: asker.tell("heads", done, ensemble)
    )
    if folder is not None and not isinstance(spec.model, str):
        warnings.append(
            "The embedder was given in Python, so the folder cannot name it. To open the folder, "
            "name a model with the same embeddings in the setting `base`."
        )
    report = Report(
        command="judge fit",
        summary=_summary(findings[0], folder),
        findings=findings,
        warnings=warnings,
        models={"embedder": facts},
        settings=fitting.model_dump(),
    )
    if folder is not None:
        save_fitted(folder, head, objective, spec, landmark)
    return delivered(report, folder)


def _summary(order: Finding, folder: Path | None) -> str:
    assert order.interval is not None
    low, high = order.interval
    doubt = "" if low > 0.5 else ", which is not shown to beat chance"
    if doubt:
        use = "Try more prompts, or a stronger --embedder."
    elif folder is None:
        use = "It was not saved; pass --out to keep it."
    else:
        # Without the spread, the scorer's sigmoid would flatten most differences.
        use = (
            f"To audit with it: --scorer reward --scorer-option model={shlex.quote(str(folder))} "
            f"--scorer-option spread={order.details['spread of rewards']:.2g}"
        )
    return (
        f"The reward model orders {order.value:.1%} of held-out pairs rightly "
        f"({low:.1%} to {high:.1%}){doubt}. {use}"
    )
