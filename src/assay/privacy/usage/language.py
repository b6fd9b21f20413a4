"""Reference language models, trained from a recipe."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from assay.checks.likelihood import per_token, reply_request
from assay.core.errors import InputError, RunError, require_extra, require_format
from assay.core.files import user_path, write_text
from assay.core.messages import Message, as_json
from assay.core.progress import Progress
from assay.core.report import Finding
from assay.core.text import counted
from assay.data.reader import TableSource
from assay.data.results.base import Reading
from assay.data.training_rows import TrainingData, TrainingRow, read_training_data
from assay.data.yaml_file import read_yaml
from assay.gate.asking import Asker
from assay.gate.panel import passing_panel
from assay.models.base import Ability
from assay.models.spec import ModelLike, ModelSpec
from assay.privacy.usage.attack import Numbers
from assay.privacy.usage.subject import NO_ROWS, Part, Subject
from assay.stats.arguments import Floats
from assay.training.command import train
from assay.training.kinds import RECIPE_FILE, RECIPE_FORMAT
from assay.training.recipe import Recipe, RecipeLike

_RUNNING = {"device", "batch_size", "memory", "engine", "trust_remote_code", "allow_pickle"}
_ROW_SETTINGS = {"data", "columns", "encoding", "only", "exclude", "data_digest", "out", "seed"}


class LanguageModels(Subject):
    def __init__(
        self,
        model: ModelLike,
        recipe: RecipeLike,
        sources: Sequence[TableSource | None],
        reading: Reading,
        settings: Mapping[str, Any],
        progress: Progress | None,
    ) -> None:
        """`sources` are the data set, the population and the padding."""
        require_extra("local", "Training reference models", "torch", "transformers", "peft")
        from assay.training.parts import OBJECTIVES
        from assay.training.preparation import chosen_rows, read_rows

        loaded, has_rows = _load(recipe)
        objective = loaded.objective.build(OBJECTIVES)
        if objective.rewards:
            raise InputError("This recipe trains a reward model. Give --trainer or --scores.")
        base = ModelSpec.of(loaded.model.given() | _among(settings, _RUNNING), "recipe's model")
        self._recipe, self._progress = loaded.changed(model=base), progress
        # Every model must be shown the rows as the recipe shows them.
        self._shared = _among(base.given(), {"system", "template", "precision"}) | dict(settings)
        self._target = ModelSpec.of(model, "model", self._shared)
        read = [
            None
            if source is None
            else read_training_data(
                source,
                pairs=objective.pairs,
                columns=reading.columns,
                encoding=reading.encoding,
            )
            for source in sources
        ]
        if read[2] is None and has_rows:
            own = read_rows(loaded, pairs=objective.pairs)
            read[2] = replace(own, rows=chosen_rows(loaded, own))
        if len({bool(row.messages) for each in read if each for row in each.rows}) > 1:
            raise InputError(
                "Some of these rows are plain text and some are prompts with replies. Give the "
                "data set, the population and the padding (the recipe's data) one layout."
            )
        self._rows = [each.rows if each else [] for each in read]
        self.notes = [note for each in read if each for note in each.notes]
        self.data, self.population, self.padding = map(_part, read)

    def identity(self) -> object:
        recipe = {k: v for k, v in self._recipe.stored().items() if k not in _ROW_SETTINGS}
        recipe["model"] = {k: v for k, v in recipe["model"].items() if k not in _RUNNING}
        keys = [[row.key for row in rows] for rows in self._rows]
        return recipe, keys, self._shared.get("precision")

    def score_target(self) -> tuple[Floats, dict[str, Any]]:
        return self._score(self._target, "scoring the model")

    def score_reference(self, used: Numbers, padding: Numbers, seed: int, scratch: Path) -> Floats:
        from assay.training.saving import holds_model

        rows = [*(self._rows[0][at] for at in used), *(self._rows[2][at] for at in padding)]
        file, folder = scratch / "rows.jsonl", scratch / "model"
        if not holds_model(folder):
            write_text(file, "".join(json.dumps(_record(row)) + "\n" for row in rows))
            kept = {k: v for k, v in self._recipe.given().items() if k not in _ROW_SETTINGS}
            recipe = {**kept, "data": file, "seed": seed}

            def tell(findings: list[Finding]) -> None:
                if self._progress is not None:
                    self._progress([x.model_copy(update={"name": scratch.name}) for x in findings])

            self.notes += train(recipe, out=folder, resume=True, progress=tell).warnings
        running = _among(self._recipe.model.given(), {*_RUNNING, "quantize", "whole_images"})
        spec = ModelSpec.of(folder, "reference model", running | self._shared)
        return self._score(spec, f"scoring {scratch.name}")[0]

    def _score(self, spec: ModelSpec, stage: str) -> tuple[Floats, dict[str, Any]]:
        requests = [
            reply_request(row.messages, row.reply) for rows in self._rows[:2] for row in rows
        ]
        with passing_panel({}, cache=False) as panel:
            asker = Asker(panel, self._progress)
            remedy = "Use a local model, or a server that gives the prompt's log-probabilities."
            ability: Ability = "score-chat" if self._rows[0][0].messages else "score-text"
            asker.require(spec, ability, "give the likelihoods of these rows", remedy)
            replies, facts = asker.ask(spec, requests, stage), asker.facts(spec)
            self.notes += panel.warnings()
        scores = np.array(list(map(per_token, replies)), float)
        if errors := [each.error for each in replies if each.error]:
            problem = f"{facts['name']} could not score {counted(len(errors), 'row')}: {errors[0]}"
            if 2 * len(errors) > len(replies):
                raise RunError(f"{problem}. Mend the cause.")
            self.notes += [f"{problem}."] if spec is self._target else []
        return scores, facts


def _among(values: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def _load(recipe: RecipeLike) -> tuple[Recipe, bool]:
    """The recipe, and whether it names rows. Here it need not."""
    if isinstance(recipe, Mapping):
        return Recipe.load({"data": "", **recipe}), "data" in recipe
    if isinstance(recipe, str | Path):
        path = user_path(recipe)
        path = path / RECIPE_FILE if path.is_dir() else path
        if isinstance(values := read_yaml(path), dict) and values.get("data") is None:
            require_format(values.get("format", 1), RECIPE_FORMAT, str(path))
            given = {name: value for name, value in values.items() if value is not None}
            return Recipe.parse(given | {"data": ""}, str(path)).anchored(
                path.resolve().parent
            ), False
    return Recipe.load(recipe), True


def _part(data: TrainingData | None) -> Part:
    if data is None:
        return NO_ROWS
    numbers = [row.number for row in data.rows]
    groups = [data.groups.get(number) for number in numbers]
    return Part(data.source, numbers, [row.text for row in data.rows], groups)


def _record(row: TrainingRow) -> dict[str, Any]:
    """The row as a line of a training file."""
    if not row.messages:
        return {"text": row.reply}
    turns = as_json((*row.messages, Message("assistant", row.reply)))
    for turn in turns[:-1]:
        if turn["role"] == "assistant" and turn["content"] in row.muted:
            turn["weight"] = 0
    if row.rejected is None:
        return {"messages": turns}
    return {"messages": turns[:-1], "chosen": row.reply, "rejected": row.rejected}
