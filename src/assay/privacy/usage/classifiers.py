"""Reference classifiers, trained by the user's own function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from assay.core.errors import AssayError, InputError, RunError
from assay.core.functions import function_name, load_function
from assay.core.progress import Progress
from assay.core.text import shorten
from assay.data.reader import TableSource
from assay.data.results.base import Reading
from assay.data.table import cell_text
from assay.gate.asking import Asker
from assay.gate.panel import passing_panel
from assay.models.base import Model
from assay.models.requests import Classify
from assay.models.spec import ModelSpec
from assay.privacy.usage.attack import Numbers
from assay.privacy.usage.labelled import read_labelled
from assay.privacy.usage.score_files import logarithms
from assay.privacy.usage.subject import Subject
from assay.stats.arguments import Floats

_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")
_ANSWER = (
    "It must give each row's probabilities: a column for each label in sorted order, or a mapping "
    "from label to probability."
)


class Classifiers(Subject):
    def __init__(
        self,
        model: Any,
        trainer: str | Callable[..., Any],
        sources: Sequence[TableSource | None],
        reading: Reading,
        settings: Mapping[str, Any],
        progress: Progress | None,
    ) -> None:
        """`sources` are the data set, the population and the padding."""
        if isinstance(trainer, str):
            self._name, self._trainer = trainer, load_function(trainer.removeprefix("python:"))
        else:
            self._name, self._trainer = function_name(trainer), trainer
        self._seeded = _takes_seed(self._trainer, self._name)
        self._model, self._settings, self._progress = model, settings, progress
        self._rows = read_labelled(sources, reading)
        self.data, self.population, self.padding = self._rows.parts
        self.notes = self._rows.notes
        self._scored = np.arange(len(self.data) + len(self.population))

    def identity(self) -> object:
        code = ""
        with suppress(OSError, TypeError):
            code = inspect.getsource(getattr(self._trainer, "func", self._trainer))
        if ".py:" in self._name:  # Its settings may be anywhere in its file.
            code = Path(self._name.removeprefix("python:").rpartition(":")[0]).read_bytes().hex()
        # A `partial` has its settings beside its function.
        code += repr(getattr(self._trainer, "keywords", ""))
        return function_name(self._trainer), code, self._rows.digest

    def score_target(self) -> tuple[Floats, dict[str, Any]]:
        model = self._model
        name = str(model) if isinstance(model, str | Path) else function_name(model)
        if isinstance(model, str) and model.startswith("python:"):
            model = load_function(model.removeprefix("python:"))
        elif isinstance(model, str | Path) and name.lower().endswith(_PICKLES):
            raise InputError(
                f"{name} is a pickle, which assay does not open. Load it in a function from "
                "features to probabilities, and give that as python:FILE.py:NAME."
            )
        elif isinstance(model, str | Path | ModelSpec | Model | dict):
            return self._classify(ModelSpec.of(model, "model", dict(self._settings)))
        return self._predict(model, name), {"name": name}

    def score_reference(self, used: Numbers, padding: Numbers, seed: int, scratch: Path) -> Floats:
        rows = np.concatenate([used, padding + len(self._scored)])
        rows = np.random.default_rng(seed).permutation(rows)
        arguments = (self._rows.features_of(rows), self._rows.labels[rows])
        seeded = {"seed": seed} if self._seeded else {}
        model = _call(self._name, lambda: self._trainer(*arguments, **seeded))
        return self._predict(model, f"The model from {self._name}", np.unique(arguments[1]))

    def _classify(self, spec: ModelSpec) -> tuple[Floats, dict[str, Any]]:
        texts = self._rows.features_of(self._scored)
        if not isinstance(texts[0], str):
            raise InputError(
                "A Hugging Face classifier reads one text column. For other features, give the "
                "model as python:FILE.py:NAME, a function from features to probabilities."
            )
        with passing_panel({}, cache=False) as panel:
            asker = Asker(panel, self._progress)
            asker.require(spec, "classify", "classify text", "For a language model, give --recipe.")
            replies = asker.ask(spec, [Classify(text) for text in texts], "scoring the model")
            facts, names = asker.facts(spec), panel.helper(spec).labels()
        given = [each.labels or dict.fromkeys(names, np.nan) for each in replies]
        if self._rows.labels.dtype.kind == "i" and not all(map(str.isdecimal, names)):
            given = [{str(at): each[name] for at, name in enumerate(names)} for each in given]
        return logarithms(self._by_name(given, str(facts["name"]))), facts

    def _predict(self, model: Any, name: str, seen: Any = None) -> Floats:
        predict = getattr(model, "predict_proba", model)
        if not callable(predict):
            raise InputError(
                f"{name} is {shorten(repr(model))}. It must be a function from features to "
                "probabilities, or have predict_proba."
            )
        given = _call(name, lambda: predict(self._rows.features_of(self._scored)))
        if isinstance(given, list) and given and all(isinstance(x, Mapping) for x in given):
            given = [{cell_text(key): value for key, value in each.items()} for each in given]
        else:
            table = _probabilities(given, len(self._scored), name)
            names = self._columns(getattr(model, "classes_", None), table.shape[1], seen, name)
            given = [dict(zip(names, row, strict=True)) for row in table.tolist()]
        own = _probabilities(self._by_name(given, name), len(self._scored), name)
        return logarithms(own[:, 1])

    def _columns(self, stated: Any, width: int, seen: Any, name: str) -> list[str]:
        """The label of each column."""
        known = np.unique(self._rows.labels)
        numbered = known.dtype.kind == "i" and known[0] >= 0 and known[-1] < width
        for labels in (stated, known, np.arange(width) if numbered else None, seen):
            if labels is not None and len(labels) == width:
                return [cell_text(each) for each in np.asarray(labels).tolist()]
        raise InputError(f"{name} gave {width} columns for {len(known)} labels. {_ANSWER}")

    def _by_name(self, given: Sequence[Mapping[str, Any]], name: str) -> Floats:
        """Each row's probability of its own label."""
        labels = [cell_text(each) for each in self._rows.labels[self._scored].tolist()]
        pairs = list(zip(given, labels, strict=False))
        if 2 * sum(label in each for each, label in pairs) < len(labels):
            raise InputError(
                f"{name} gave {len(given):,} answers for {len(labels):,} rows, with the labels "
                f"{shorten(', '.join(given[0]))}. The rows have "
                f"{shorten(', '.join(sorted(set(labels))))}. Make them agree."
            )
        return _numbers([each.get(label, 0.0) for each, label in pairs], name)


def _takes_seed(trainer: Any, name: str) -> bool:
    try:
        signature = inspect.signature(trainer)
        seeded = "seed" in signature.parameters
        signature.bind(None, None, **({"seed": 0} if seeded else {}))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} cannot be called ({error}). It takes features and labels, and `seed` if it "
            "has that parameter, and returns the trained model."
        ) from None
    return seeded


def _call(name: str, action: Callable[[], Any]) -> Any:
    try:
        return action()
    except AssayError:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(
            f"{name} raised {type(error).__name__}: {shorten(str(error), 300)}"
        ) from error


def _numbers(given: Any, name: str) -> Floats:
    try:
        return np.array(given.tolist() if hasattr(given, "detach") else given, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} gave {shorten(repr(given))}. {_ANSWER}") from None


def _probabilities(given: Any, rows: int, name: str) -> Floats:
    """One figure for each row is the probability of the second of two labels."""
    table = _numbers(given, name)
    if table.shape in ((rows,), (rows, 1)):
        table = np.column_stack([1 - table, table])
    if table.ndim != 2 or len(table) != rows:
        raise InputError(f"{name} gave an array of {table.shape} for {rows:,} rows. {_ANSWER}")
    if not ((table >= -1e-6) & (table <= 1 + 1e-6)).all():
        raise InputError(
            f"{name} gave figures that are NaN or not between 0 and 1. If they are logits, apply "
            f"a softmax. {_ANSWER}"
        )
    return table
