"""One pruning run from recipe to report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
import peft
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from assay.core.errors import InputError
from assay.core.progress import Progress
from assay.core.report import Curve, Figures, Finding, Guarantee, Report
from assay.core.text import counted, digest
from assay.data.plain_files import read_documents
from assay.models.local.checkpoint import quietly
from assay.render.output import write_reports
from assay.stats.arguments import Floats
from assay.stats.single_look import t_interval
from assay.training import saving
from assay.training.learner import Learner, Lesson
from assay.training.objectives import Sft
from assay.training.passages import passages
from assay.training.pruning.blocks import Block, attention_calls, entering, layout, pruned, replaced
from assay.training.pruning.recipe import Method, Prune
from assay.training.pruning.replay import attention_of
from assay.training.workshop import Workshop, require_text, workshop

NO_FASTER = "The zeros are stored like any weight: the model is no smaller or faster as it stands."


@dataclass(frozen=True)
class Measured:
    losses: Floats
    """Each held-out passage's, by token."""
    errors: list[float]
    """Each attention layer's relative squared error."""


def run_pruning(recipe: Prune, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
    notes: list[str] = []
    documents = read_documents(recipe.data, recipe.columns, recipe.encoding, notes)
    require_text(documents, recipe.data)
    settings = {"precision": "float32", "batch_size": recipe.model.batch_size or 4}
    learner = Learner(recipe.model.model_copy(update=settings), max_length=recipe.max_length)
    learner.require_text_writer("Pruning")
    if learner.facts["quantization"]:
        raise InputError("Quantised weights cannot be pruned. Prune first, and quantise after.")
    if not layout(learner.skeleton)[0].others and recipe.others:
        raise InputError(f"{learner.name} has no other linear layers. Remove `others`.")
    rows = {row.key: row for row in passages(learner, documents)}
    drawn = (
        learner.encode(rows[x], whole=False)
        for x in sorted(rows, key=lambda x: digest(recipe.seed, x))
    )
    lessons = [
        x
        for x, _ in zip(
            (x for x in drawn if x.reply.scored), range(recipe.rows + recipe.held_out), strict=False
        )
    ]
    if len(lessons) < recipe.rows + recipe.held_out:
        raise InputError(
            f"{recipe.data} has {counted(len(lessons), 'distinct passage')}, and `rows` and "
            f"`held_out` take {recipe.rows + recipe.held_out}. Give more text, or lower them."
        )
    with workshop(recipe, folder, digest(list(rows)), resume=resume, progress=progress) as shop:
        shop.warnings += notes
        pruner = _Pruner(
            recipe, learner, lessons[recipe.held_out :], lessons[: recipe.held_out], shop
        )
        rivals = [each for each in get_args(Method) if each != recipe.method and recipe.compare]
        dense = pruner.losses()
        results = {each: pruner.try_out(each) for each in (*rivals, recipe.method)}
        finding = _finding(recipe, dense, results, pruner)
        summary = f"Pruned {finding.details['share of all weights']:.1%} of the model's weights."
        report = shop.report(summary, [finding], learner)
        write_reports(report, folder)
        learner.module.to(pruner.stored_as)
        saving.save_model(learner, folder, merge=False)
    return report


class _Pruner:
    def __init__(
        self,
        recipe: Prune,
        learner: Learner,
        calibration: Sequence[Lesson],
        held_out: Sequence[Lesson],
        shop: Workshop,
    ) -> None:
        self._recipe, self.learner, self._shop = recipe, learner, shop
        self._calibration, self.held_out = calibration, held_out
        learner.load(in_float32=True)
        self.stored_as = learner.network.checkpoint.config.dtype or torch.float32
        if isinstance(learner.module, peft.PeftModel):
            # In bfloat16, most of the adapter would be rounded away.
            learner.module, self.stored_as = learner.module.merge_and_unload(), torch.float32
        with quietly():
            learner.module.set_attn_implementation("eager")
        self.blocks = layout(learner.module)
        self._dense = [[x.read().cpu() for x in each.matrices(recipe)] for each in self.blocks]

    def try_out(self, method: Method) -> Measured:
        """Leaves the model pruned by it."""
        self._set(self._dense)
        batches, found = list(entering(self.learner, self._calibration, self.blocks)), []
        for at, block in enumerate(self.blocks):
            kept = self._shop.work / f"{method}-{at}.safetensors"
            if not kept.is_file():
                values = pruned(block, batches, method, self._recipe)
                tensors = {
                    f"{n:04}": x.to(self.stored_as).contiguous() for n, x in enumerate(values)
                }
                with saving.writing_tensors(kept):
                    save_file(tensors, kept.with_suffix(".partial"))
                    kept.with_suffix(".partial").replace(kept)
            found.append([each for _, each in sorted(load_file(kept).items())])
            self._write(block, found[-1])
            for batch in batches:
                batch.advance(block)
            self._shop.tell(method, at + 1, len(self.blocks))
        losses = self.losses()
        self._set(self._dense)
        errors = self._errors(found)
        self._set(found)
        return Measured(losses, errors)

    def _set(self, values: Sequence[Sequence[Tensor]]) -> None:
        for block, own in zip(self.blocks, values, strict=True):
            self._write(block, own)

    def _write(self, block: Block, values: Sequence[Tensor]) -> None:
        for matrix, own in zip(block.matrices(self._recipe), values, strict=True):
            matrix.write(own.to(self.learner.device, torch.float32))

    @torch.no_grad()
    def losses(self) -> Floats:
        found: dict[int, float] = {}
        for batch in self.learner.batches(self.held_out):
            losses = Sft().losses(self.learner, batch).tolist()
            found.update(zip((each.row.number for each in batch), losses, strict=True))
        return np.array([found[each.row.number] for each in self.held_out])

    @torch.no_grad()
    def _errors(self, values: Sequence[Sequence[Tensor]]) -> list[float]:
        """On the unpruned model's states, so that each layer answers for itself alone."""
        sums: dict[tuple[str, str], Tensor] = {}
        for batch in entering(self.learner, self.held_out, self.blocks):
            for block, own in zip(self.blocks, values, strict=True):
                calls, new = attention_calls(block, batch), iter(own)
                for name, matrices in block.attention.items():
                    layer = block.module.get_submodule(name)
                    weights = replaced(block, name, [next(new).to(batch.states) for _ in matrices])
                    before = attention_of(layer, calls[name], batch.real)
                    after = attention_of(layer, calls[name], batch.real, weights)
                    both = torch.stack([(after - before).square().sum(), before.square().sum()])
                    sums[block.name, name] = both + sums.get((block.name, name), 0)
                batch.advance(block)
        return [float(error / whole) for error, whole in sums.values()]


def _finding(
    recipe: Prune, dense: Floats, results: dict[Method, Measured], pruner: _Pruner
) -> Finding:
    tokens = [len(each.reply.scored) for each in pruner.held_out]

    def perplexity(losses: Floats) -> float:
        return float(np.exp(min(np.average(losses, weights=tokens), 700)))

    def line(name: Method) -> list[float | str | None]:
        changes = results[name].losses - dense
        ends = t_interval(changes, (0.025, 0.025)) or (changes[0], changes[0])
        own = [float(np.mean(results[name].errors)), perplexity(results[name].losses)]
        return [name, *own, float(changes.mean()), *map(float, ends)]

    own, names = results[recipe.method], [each for each in get_args(Method) if each in results]
    zeros = sum(int((x.read() == 0).sum()) for b in pruner.blocks for x in b.matrices(recipe))
    finding = Finding(
        name="pruning",
        baseline=perplexity(dense),
        candidate=perplexity(own.losses),
        summary=f"At {recipe.sparsity:.0%} sparsity by {recipe.method}, perplexity went from "
        f"{perplexity(dense):.4g} to {perplexity(own.losses):.4g}, with an attention error of "
        f"{np.mean(own.errors):.3g}.",
        guarantee=Guarantee(kind="large-sample", method="Student's interval over passages"),
        notes=[NO_FASTER],
        details={"share of all weights": zeros / pruner.learner.module.num_parameters()},
        tables=[
            Figures(
                title="On held-out passages",
                columns=["Method", "Error", "Perplexity", "Loss", "From", "To"],
                rows=[["unpruned", 0, perplexity(dense), None, None, None], *map(line, names)],
                caption="The attention's error is ‖A′ − A‖² / ‖A‖², as a mean over the layers. "
                "Loss is the rise in a passage's loss by token, with its 95% interval.",
            )
        ],
        curves=[
            Curve(
                title="Attention error",
                across="layer",
                logarithmic="up",
                lines={name: list(enumerate(results[name].errors)) for name in names},
            )
        ],
    )
    best = min(names, key=lambda name: perplexity(results[name].losses))
    if best != recipe.method:
        finding.notes.insert(
            0, f"{best} gave a lower perplexity. To save that, set `method: {best}`."
        )
    return finding
