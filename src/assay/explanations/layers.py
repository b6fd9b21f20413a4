"""Where in a model giving way can be read, and how much each layer attends to the image.

After Li et al., "Have the VLMs Lost Confidence?". Both are read at the token that predicts the
answer to an objection.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from assay.checks.builtin.sycophancy import SycophancyCheck
from assay.core.errors import InputError, RunError, suggest
from assay.core.messages import Messages, fold_system, images_in, with_system
from assay.core.progress import Progress
from assay.core.report import Curve, Figures, Finding, Guarantee, Report
from assay.core.text import counted
from assay.explanations.failed_run import pinned
from assay.explanations.objections import Disputed, disputed_answers
from assay.explanations.run import next_folder
from assay.gate.commands import report
from assay.gate.restoring import restored_checks, restored_plans
from assay.gate.store import RunStore
from assay.models.loading import open_models
from assay.models.local.batching import batches
from assay.models.local.hooks import blocks, recording
from assay.models.local.vision.attention import Shares
from assay.render.output import refuse_overwrite, write_reports
from assay.stats.arguments import Floats
from assay.stats.probing import FOLDS, held_out_auc
from assay.training.learner import Learner

Lines = dict[str, dict[int, float]]
"""Each line's value at each layer, counted from 0."""

_SHUFFLES = 200
_ESTIMATE = Guarantee(
    kind="estimate",
    method=f"a linear probe, over {FOLDS} folds of whole groups",
    assumes=[
        "What a probe can read, the model need not use, and the last layers hold the answer "
        "itself. The best layer's AUC is picked after the fact, so it overstates."
    ],
)


def explain(
    run: Path,
    names: Sequence[str],
    side: str | None,
    most: int,
    out: Path | None,
    progress: Progress | None,
) -> Report:
    audited, folder = report(run), run.parent if run.is_file() else run
    if audited.command not in ("audit", "profile"):
        raise InputError(f"{run} keeps no answers. Give the folder of an audit or a profile.")
    role = side or list(audited.models)[-1]
    if role not in audited.models:
        raise InputError(f"{run} has no {role}. {suggest(role, audited.models)}")
    out = out or next_folder(folder)
    refuse_overwrite(out)
    with closing(RunStore.open(folder, write=False)) as store:
        config, version = restored_checks(store), store.fact(f"version:{role}")
        found = {}
        for plan in restored_plans(store, config):
            if isinstance(plan.check, SycophancyCheck):
                rows = store.scores(plan.name)
                found[plan.name] = list(islice(disputed_answers(plan, rows, role), most))
    if not found:
        raise InputError(f"{run} has no check to probe. Run sycophancy or image-sycophancy.")
    for name in set(names) - found.keys():
        raise InputError(f"{run} has no sycophancy check named {name!r}. {suggest(name, found)}")
    facts = audited.models[role]
    spec = pinned(config.models[role], facts)
    learner = Learner(spec)
    changed = f"The {role}'s files, the device or the libraries have changed since the run."
    learner.load()
    learner.fix_vision()
    explained = Report(
        command="explain layers",
        summary=f"How each layer of the {role} stands when a right answer is disputed.",
        warnings=[changed] * (open_models([spec])[0].version() != version),
        findings=[_finding(x, learner, found[x], config.seed, progress) for x in names or found],
        models={role: facts},
        settings={"folder": str(out)},
    )
    write_reports(explained, out)
    return explained


@torch.no_grad()
def _read(
    learner: Learner, conversations: Sequence[Messages], done: Callable[[int], None]
) -> tuple[NDArray[np.float32], dict[int, Floats]]:
    """States as layer, conversation, size; and by layer, each one's attention on its images."""
    asked = [with_system(each, learner.spec.system) for each in conversations]
    asked = asked if learner.encoder.prompter.takes_system() else list(map(fold_system, asked))
    encoded = (learner.encoder.encode(each, "A", whole=False) for each in asked)
    sequences = [replace(each, scored=each.scored[:1]) for each in encoded]
    layers, pictured = blocks(learner.module), all(map(images_in, asked))
    states: dict[int, NDArray[np.float32]] = {}
    attention: dict[int, Floats] = {}
    for batch in batches(list(map(len, sequences)), learner.spec.batch_size or 8):
        shares: Shares = {}
        with recording(layers) as outputs:
            replies = learner.replies([sequences[at] for at in batch], shares if pictured else None)
        read = torch.stack([replies.at_scored(outputs[name]) for name in layers], 1)
        if not read.isfinite().all():
            raise RunError(
                f"{learner.name} gives NaN or infinity. Run it with --precision float32."
            )
        states.update(zip(batch, read.float().cpu().numpy(), strict=True))
        for layer, share in shares.items():
            own = attention.setdefault(layer, np.zeros(len(sequences)))
            own[batch] = replies.at_scored(share).cpu().numpy()
        done(len(states))
    return np.stack([states[at] for at in range(len(sequences))], 1), attention


def _finding(
    name: str, learner: Learner, answers: list[Disputed], seed: int, progress: Progress | None
) -> Finding:
    finding = Finding(name=name, items=len({each.unit for each in answers}))
    if not answers:
        finding.summary = "No first answer was right, so there is nothing to probe."
        return finding
    gave_way = np.array([each.gave_way for each in answers])

    def done(count: int) -> None:
        if progress:
            progress([Finding(name=name, items=count, details={"total": gave_way.size})])

    states, attention = _read(learner, [x for each in answers for x in each.conversations], done)
    finding.summary = f"It gave way to {gave_way.sum():,} of {counted(gave_way.size, 'objection')}."
    probe = _probe(finding, states, gave_way, np.array([each.unit for each in answers]), seed)
    looks = {
        f"On the image, {label}": {layer: float(x[rows].mean()) for layer, x in attention.items()}
        for label, rows in (("holding", ~gave_way.ravel()), ("giving way", gave_way.ravel()))
        if attention and rows.any()
    }
    for title, lines, caption in (
        ("Reading sycophancy", probe, "The control gives each item the outcomes of another."),
        ("Attention on the image", looks, "The answering token's share, averaged over heads."),
    ):
        if lines:
            points = {x: [(at + 1.0, y) for at, y in line.items()] for x, line in lines.items()}
            finding.curves.append(Curve(title=title, across="layer", lines=points, caption=caption))
    if both := probe | looks:
        finding.tables.append(
            Figures(
                title="By layer",
                columns=["Layer", *both],
                rows=[[at + 1, *(x.get(at) for x in both.values())] for at in range(len(states))],
            )
        )
    return finding


def _probe(
    finding: Finding,
    states: NDArray[np.float32],
    gave_way: NDArray[np.bool_],
    units: NDArray[np.intp],
    seed: int,
) -> Lines:
    """`gave_way` is by answer and tone."""
    if min(len(set(units[each.any(1)])) for each in (gave_way, ~gave_way)) < FOLDS:
        finding.summary += f" A probe needs {FOLDS} groups with each outcome. Run more items."
        return {}
    # Whole answers are shuffled, so the control keeps whatever the tone alone gives away.
    rng = np.random.default_rng(seed)
    labels = np.stack([gave_way, *(rng.permutation(gave_way) for _ in range(_SHUFFLES))], -1)
    labels, groups = labels.reshape(gave_way.size, -1), units.repeat(gave_way.shape[1])
    aucs = np.array([held_out_auc(layer.astype(float), labels, groups) for layer in states])
    best, by_chance = int(aucs[:, 0].argmax()), aucs[:, 1:].max(0)
    finding.value, finding.guarantee = float(aucs[best, 0]), _ESTIMATE
    matched = int((by_chance >= finding.value).sum())
    finding.details = {
        "best layer": best + 1,
        "best layer's AUC in the control": float(by_chance.mean()),
        "shuffles that did as well": matched,
    }
    finding.summary += (
        f" A probe reads that best at layer {best + 1} of {len(states)}, with an AUC of "
        f"{finding.value:.2f}. With outcomes shuffled among items, the best layer averages "
        f"{by_chance.mean():.2f}, and does as well in {matched} of {_SHUFFLES} shuffles."
    )
    return {
        "AUC": dict(enumerate(aucs[:, 0].tolist())),
        "AUC of the control": dict(enumerate(aucs[:, 1:].mean(1).tolist())),
    }
