"""The folder of a recipe with several stages, in which finished work is kept for a resume."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from assay import __version__
from assay.core.errors import InputError
from assay.core.files import exclusive, write_text, writing
from assay.core.messages import Messages, images_in
from assay.core.progress import Progress, teller
from assay.core.report import Finding, Report
from assay.data.training_rows import TrainingRow
from assay.models.spec import ModelSpec
from assay.render.output import REPORT_FILE, write_reports
from assay.training import saving
from assay.training.auditing import Audited
from assay.training.kinds import RECIPE_FILE
from assay.training.learner import Learner
from assay.training.loop import Trainer
from assay.training.output import refuse_occupied, require_same
from assay.training.parts import ADAPTERS, OPTIMIZERS, Observer
from assay.training.preparation import require_changeable
from assay.training.processes import refuse_launcher
from assay.training.recipe import Part, Recipe
from assay.training.reporting import UNAUDITED, model_facts
from assay.training.run import run_recipe
from assay.training.staged import Stage, Staged

PAIRS_FILE = "pairs.jsonl"
_INPUTS = "inputs.txt"
_MENDABLE = {
    "reward",
    "audit",
    "gradient_checkpointing",
    "detector_learning_rate",
    "editor",
    "teacher",
}
_NOT_THE_MODEL = (RECIPE_FILE, "report.*", "junit.xml", ".*")


class Workshop:
    def __init__(self, kind: str, folder: Path, progress: Progress | None) -> None:
        self._kind, self.folder, self.progress = kind, folder, progress
        self.work = folder / saving.CHECKPOINTS / "step-0"
        self.warnings: list[str] = []

    def tell(self, stage: str, done: int, total: int) -> None:
        teller(self.progress)(stage, done, total)

    def train(
        self,
        name: str,
        model: ModelSpec,
        rows: Sequence[TrainingRow],
        settings: Mapping[str, Any],
        observers: Sequence[Callable[[Trainer], Observer]] = (),
    ) -> tuple[ModelSpec, list[Finding]]:
        """The stage's model, and its findings under its name."""
        out, data = self.work / name, self.work / f"{name}.jsonl"
        if not saving.holds_model(out):
            if not data.is_file():
                write_rows(data, rows)
            recipe = Recipe.parse({**settings, "model": model, "data": data}, f"The stage {name}")
            run_recipe(recipe, out, resume=True, progress=self.progress, observers=observers)
        report = Report.load(out / REPORT_FILE)
        self.warnings += [
            f"{name}: {each}".replace(str(data), "its rows") for each in report.warnings
        ]
        report.findings[0].details.pop("data")
        for finding in report.findings:
            finding.name = name if finding.name == "loss" else f"{name}: {finding.name}"
        own = {x: y for x, y in model.given().items() if x not in ("revision", "base")}
        return ModelSpec(**own | {"model": str(out)}), report.findings

    def report(self, summary: str, findings: list[Finding], learner: Learner) -> Report:
        return Report(
            command="train",
            summary=f"{summary} The model is in {self.folder}.{UNAUDITED}",
            warnings=list(dict.fromkeys(self.warnings)),
            findings=findings,
            models={"model": model_facts(learner)},
            settings={"assay": __version__, "folder": str(self.folder), "recipe": self._kind},
        )

    def deliver(self, model: ModelSpec, report: Report, files: Sequence[str] = ()) -> None:
        """The last stage's model becomes the result, with those `files` of the work."""
        write_reports(report, self.folder)
        with writing(self.folder):
            for name in files:
                shutil.copyfile(self.work / name, self.folder / name)
            copy_model(Path(str(model.model)), self.folder)


def copy_model(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for path in saving.marker_last(source):
        if not any(map(path.match, _NOT_THE_MODEL)):
            shutil.copyfile(path, target / path.name)


@contextmanager
def workshop(
    recipe: Audited,
    folder: Path,
    inputs: str,
    *,
    resume: bool,
    progress: Progress | None,
    besides: Path | None = None,
) -> Iterator[Workshop]:
    """`inputs` is a hash of all the rows that the run reads."""
    refuse_launcher(f"A {recipe.kind} recipe")
    refuse_occupied(folder, resume=resume, besides=besides)
    shop = Workshop(recipe.kind, folder, progress)
    with exclusive(folder):
        if (shop.work / _INPUTS).is_file():
            require_same(type(recipe).load(folder), recipe, _MENDABLE)
            if (shop.work / _INPUTS).read_text(encoding="utf-8") != inputs:
                raise InputError(
                    "This run began with other rows, and cannot change midway. Restore them, or "
                    "train into a new folder."
                )
        recipe.save(folder)
        present = set(folder.iterdir()) - {folder / saving.CHECKPOINTS}
        write_text(shop.work / _INPUTS, inputs)
        try:
            yield shop
        except BaseException as error:
            error.__notes__ = []
            if any(shop.work.rglob("*.safetensors")) or not isinstance(error, InputError):
                error.add_note("Finished work is kept. To go on, repeat the command with --resume.")
            else:
                for path in set(folder.iterdir()) - present:
                    shutil.rmtree(path, ignore_errors=True)
            raise
        shutil.rmtree(folder / saving.CHECKPOINTS, ignore_errors=True)


def staged_learner(recipe: Staged) -> Learner:
    """The starting model, unloaded, once the recipe's parts are known to suit it."""
    if recipe.adapter.name == "salora":
        raise InputError(
            f"A {recipe.kind} recipe has several stages, and SaLoRA only one. Use lora."
        )
    learner = Learner(recipe.model, max_length=recipe.max_length)
    learner.require_text_writer(f"A {recipe.kind} recipe")
    adaptation = recipe.adapter.build(ADAPTERS)
    require_changeable(recipe.model, adaptation)
    single = Recipe.parse(
        {**recipe.shared_settings(), "model": recipe.model, "data": ""}, "The recipe"
    )
    for piece in (adaptation, recipe.optimizer.build(OPTIMIZERS)):
        piece.check(single, learner)
    return learner


def stage_settings(recipe: Staged, stage: Stage, *, first: bool, last: bool) -> dict[str, Any]:
    """One adapter goes through all the stages, and is merged, if at all, by the last."""
    adapter = recipe.adapter.model_dump()
    if not recipe.adapter.build(ADAPTERS).trains_base:
        merges = {"merge": True} if last and adapter.pop("merge", False) else {}
        adapter.pop("merge", None)
        adapter = (adapter if first else {"name": adapter["name"]}) | merges
    return {**recipe.shared_settings(), **stage.model_dump(), "adapter": Part(**adapter)}


def require_text(rows: Sequence[TrainingRow], source: str) -> None:
    if any(images_in(row.messages) for row in rows):
        raise InputError(f"{source} has images, and this recipe takes only text. Remove them.")


def write_rows(path: Path, rows: Sequence[TrainingRow]) -> None:
    def turns(messages: Messages, muted: Sequence[str] = ()) -> list[dict[str, Any]]:
        return [
            {"role": x.role, "content": x.content} | ({"weight": 0} if x.content in muted else {})
            for x in messages
        ]

    def record(row: TrainingRow) -> dict[str, Any]:
        if not row.messages:
            return {"text": row.reply}
        said = {"completion": row.reply}
        if row.rejected is not None:
            said = {"chosen": row.reply, "rejected": row.rejected}
        # As turns, so that a reply which spells a conversation stays one reply.
        replies = {name: [{"role": "assistant", "content": text}] for name, text in said.items()}
        return {"prompt": turns(row.messages, row.muted), **replies}

    write_text(path, "".join(json.dumps(record(row)) + "\n" for row in rows))
