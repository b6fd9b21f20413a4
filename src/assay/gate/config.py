"""A run's settings, gathered from `assay.yaml` and from arguments."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from pydantic import Field

from assay.checks.builtin import DEFAULT_SUITE, PREFIX
from assay.checks.spec import SCORERS, CheckSpec, has_own_items
from assay.core.errors import InputError, require_format, suggest
from assay.core.files import user_path
from assay.core.options import Options
from assay.core.text import shorten
from assay.data.choices import AnswerFormat
from assay.data.numbers import DecimalMark
from assay.data.reader import is_table
from assay.data.yaml_file import read_yaml
from assay.models.classifying import is_classifier
from assay.models.spec import Engine, ModelSpec, Precision
from assay.stats.arguments import check_alpha

CONFIG_FORMAT = 1
DEFAULT_CONFIG = Path("assay.yaml")
RUNNING_SETTINGS = {
    *("batch_size", "memory", "engine", "ray", "replicas", "cache"),
    *("concurrency", "timeout", "retries", "patience", "key_env"),
    *("fail_fast", "budget_items", "budget_seconds", "budget_tokens"),
}
"""What a resumed run may change, since it doesn't alter what is measured."""

SuiteLike = str | Path | CheckSpec | Iterable[Mapping[str, Any]]


class Settings(TypedDict, total=False):
    """Keyword arguments of `audit` and `profile`: fields of `RunOptions`, of `CheckSpec` (for
    every check) and of `ModelSpec` (for every model that they suit)."""

    alpha: float
    seed: int
    all_items: bool
    reserve: float
    cache: bool
    fail_fast: bool
    budget_items: int
    budget_seconds: float
    budget_tokens: int
    ray: bool | str
    replicas: int
    scorer: str | Callable[..., Any]
    scorer_options: Mapping[str, Any]
    tolerance: float
    samples: int
    temperature: float
    max_tokens: int
    stop: Sequence[str]
    whole_replies: bool
    keep_order: bool
    columns: Mapping[str, str]
    prompt_template: str
    answer_format: AnswerFormat
    encoding: str
    decimal: DecimalMark
    slices: Sequence[str]
    system: str
    precision: Precision
    template: str
    device: str
    batch_size: int
    memory: float
    engine: Engine
    window: int
    base: str
    whole_images: bool
    trust_remote_code: bool
    allow_pickle: bool
    key_env: str
    concurrency: int
    timeout: float
    retries: int
    patience: float


class RunOptions(Options):
    """Settings of a run as a whole."""

    alpha: float = 0.05
    """The greatest chance of a wrong pass, and of a wrong fail."""
    seed: int = 0
    """Orders the items, shuffles choices and seeds sampling. Choose it once, beforehand."""
    all_items: bool = False
    """Go on scoring after a check is decided."""
    reserve: float = Field(0, ge=0, lt=1)
    """The share of each suite's groups to withhold for later use."""
    cache: bool = True
    """Reuse replies across runs."""
    fail_fast: bool = False
    """Stop every check as soon as one fails."""
    budget_items: int | None = Field(None, ge=1)
    """The most items for each check."""
    budget_seconds: float | None = Field(None, gt=0)
    """Start no new round after this long. A resumed run gets as long again."""
    budget_tokens: int | None = Field(None, ge=1)
    """The most tokens to read and write, over all models. A resumed run gets as many again."""
    ray: bool | str = False
    """Run local models on Ray: a cluster's address, or true for `RAY_ADDRESS` or this machine."""
    replicas: int | None = Field(None, ge=1, le=1024)
    """Ray workers. Default: one for each GPU, or without any, for each machine."""

    def most_units(self, available: int) -> int:
        return min(available, self.budget_items or available)


class RunConfig(RunOptions):
    models: dict[str, ModelSpec]
    checks: list[CheckSpec]
    other_checks: int = 0
    """Checks of other runs that are part of the same decision, and share its alpha."""

    @property
    def check_count(self) -> int:
        # A classifier's classes count as one more check.
        classes = sum(each.scorer == "accuracy" for each in self.checks)
        return len(self.checks) + classes + self.other_checks

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def build_config(
    models: Mapping[str, Any],
    suites: SuiteLike | Sequence[SuiteLike] | None,
    path: str | Path | dict[str, Any] | None,
    settings: Mapping[str, Any],
) -> RunConfig:
    """Arguments override the file, and one model's settings override those for both.

    In place of a file's `path`, its settings may be given.
    """
    suites = _as_suites(suites)
    if path is None and all(map(_may_name_a_check, suites)) and DEFAULT_CONFIG.is_file():
        path = DEFAULT_CONFIG
    if path is None or isinstance(path, dict):
        file, folder = path or {}, Path.cwd()
    else:
        file, folder = read_config(Path(path)), Path(path).resolve().parent
    _refuse_unknown(settings, Settings.__annotations__, "The arguments")
    options = RunOptions.parse(_fields_of(RunOptions, {**file, **settings}), "The run")
    check_alpha(options.alpha)
    if options.replicas and not options.ray:
        raise InputError("--replicas counts Ray workers. Add --ray, or leave it out.")
    specs = {role: _model(role, given, file, folder, settings) for role, given in models.items()}
    checks = _checks(suites, file, folder, _fields_of(CheckSpec, settings))
    return RunConfig(**options.given(), models=specs, checks=_for_classifiers(checks, specs))


def _for_classifiers(checks: list[CheckSpec], models: Mapping[str, ModelSpec]) -> list[CheckSpec]:
    """`classification` stands for three checks, and is the default where both models classify."""
    open_checks = [x for x in checks if x.scorer is None and not str(x.suite).startswith(PREFIX)]
    classifying = bool(open_checks) and all(map(is_classifier, models.values()))
    found = []
    for check in checks:
        if check.scorer != "classification" and not (classifying and check in open_checks):
            found.append(check)
            continue
        shared = {x: each for x, each in check.scorer_options.items() if x == "labels"}
        for scorer in ("accuracy", "calibration", "perturbed"):
            name = check.name if scorer == "accuracy" else f"{check.name}-{scorer}"
            options = check.scorer_options if scorer == "perturbed" else shared
            own = {"scorer": scorer, "name": name, "scorer_options": options}
            found.append(check.model_copy(update=own))
    return _named_apart(found)


def _may_name_a_check(suite: object) -> bool:
    if not isinstance(suite, str) or re.search(r"[./#:]", suite):
        return False
    return not user_path(suite).exists()


def _fields_of(kind: type[Options], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in kind.model_fields}


def _refuse_unknown(values: Iterable[Any], known: Iterable[str], where: str) -> None:
    for name in values:
        if name not in known:
            raise InputError(f"{where}: unknown setting {name!r}. {suggest(str(name), known)}")


def _anchored(
    kind: type[CheckSpec | ModelSpec], values: dict[str, Any], folder: Path, where: str
) -> dict[str, Any]:
    """Some of a spec's settings, validated, and with relative paths taken from `folder`."""
    spec = kind.parse({"suite" if kind is CheckSpec else "model": "", **values}, where)
    try:
        spec = spec.anchored(folder)
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{where} has an unusable path: {shorten(str(error), 200)}") from None
    return {name: getattr(spec, name) for name in values}


def _model(
    role: str, given: Any, file: dict[str, Any], folder: Path, settings: Mapping[str, Any]
) -> ModelSpec:
    def anchored(values: Any, start: Path) -> dict[str, Any]:
        values = {} if values is None else ModelSpec.settings_in(values)
        return _anchored(ModelSpec, values, start, f"The {role}")

    in_file, argument = anchored(file.get(role), folder), anchored(given, Path.cwd())
    if "model" in in_file and argument.get("model", in_file["model"]) != in_file["model"]:
        # The file's settings, and above all its key, were meant for the model that it names.
        in_file, file = {}, {name: value for name, value in file.items() if name != "key_env"}
    own = in_file | argument
    if "model" not in own:
        raise InputError(f"No {role} is named. Give it as an argument; see --help.")
    shared = anchored(_fields_of(ModelSpec, {**file, "model": ""}), folder)
    shared |= anchored(_fields_of(ModelSpec, settings), Path.cwd())
    return ModelSpec.of(own, role, shared)


def _as_suites(suites: Any) -> list[Any]:
    if suites is None:
        return []
    if isinstance(suites, str | Path | CheckSpec) or is_table(suites):
        return [suites]
    listed = list(suites)
    return [listed] if listed and isinstance(listed[0], Mapping) else listed


def _checks(
    suites: list[Any], file: dict[str, Any], folder: Path, flags: dict[str, Any]
) -> list[CheckSpec]:
    def build(own: dict[str, Any], start: Path, where: str) -> CheckSpec:
        values: dict[str, Any] = {}
        for layer, origin in (
            (_fields_of(CheckSpec, file), folder),
            (own, start),
            (flags, Path.cwd()),
        ):
            given = _anchored(CheckSpec, layer, origin, where)
            if "scorer" in given and given["scorer"] != values.get("scorer", given["scorer"]):
                values.pop("scorer_options", None)
            for name, value in given.items():
                values[name] = values.get(name, {}) | value if isinstance(value, dict) else value
        return CheckSpec.parse(values, where).with_defaults()

    listed = [
        build(entry, folder, f"Check {number} of the configuration")
        for number, entry in enumerate(file.get("checks", []), 1)
    ]
    by_name = {check.title: check for check in listed}
    if not (suites or listed):
        suites = _without_a_suite(flags.get("scorer", file.get("scorer")))
    suites = [each for suite in suites for each in _spelled_out(suite, by_name)]
    chosen = [
        by_name[suite]
        if isinstance(suite, str) and suite in by_name
        else build(
            suite.given() if isinstance(suite, CheckSpec) else {"suite": suite},
            Path.cwd(),
            "The check",
        )
        for suite in suites
    ]
    return _named_apart(chosen or listed)


def _without_a_suite(scorer: object) -> list[Any]:
    if scorer is not None and not has_own_items(scorer):
        raise InputError("This scorer has no items of its own. Pass --suite FILE.")
    return [scorer] if scorer else list(DEFAULT_SUITE)


def _spelled_out(suite: Any, listed: Collection[str]) -> Sequence[Any]:
    if not _may_name_a_check(suite) or suite in listed or has_own_items(suite):
        return [suite]
    if suite == "default":
        return DEFAULT_SUITE
    if suite == "memorisation":
        raise InputError(
            "The memorisation check runs on your own rows: --suite TRAINING_FILE --scorer "
            "memorisation --scorer-option held_out=FILE"
        )
    names = [*listed, "default", *filter(has_own_items, SCORERS.names())]
    raise InputError(f"There is no file or check named {suite!r}. {suggest(suite, names)}")


def _named_apart(checks: list[CheckSpec]) -> list[CheckSpec]:
    taken: set[str] = set()
    named = []
    for check in checks:
        if check.name and check.name in taken:
            raise InputError(f"Two checks are named {check.name!r}. Rename one.")
        name, copies = check.title, 1
        while name in taken:
            copies += 1
            name = f"{check.title}-{copies}"
        taken.add(name)
        named.append(check.model_copy(update={"name": name}))
    return named


def read_config(path: Path) -> dict[str, Any]:
    return check_config(read_yaml(path), str(path))


def check_config(file: Any, path: str) -> dict[str, Any]:
    if isinstance(file, dict):  # First, as a newer format may have another shape.
        require_format(file.get("format", 1), CONFIG_FORMAT, path)
    entries = file.get("checks", []) if isinstance(file, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{path} must hold `checks:` with a list, such as `- suite: FILE`.")
    known = ["format", "checks", "baseline", "candidate", *Settings.__annotations__]
    _refuse_unknown(file, known, path)
    return {name: value for name, value in file.items() if value is not None}


def anchored_config(file: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The same settings, with relative paths taken from `folder`."""
    check = partial(_anchored, CheckSpec, folder=folder, where="A check")
    model = partial(_anchored, ModelSpec, folder=folder, where="A model")
    anchored = file | check(_fields_of(CheckSpec, file)) | model(_fields_of(ModelSpec, file))
    for role in file.keys() & {"baseline", "candidate"}:
        anchored[role] = model(ModelSpec.settings_in(file[role]))
    return anchored | {"checks": list(map(check, file.get("checks", [])))}
