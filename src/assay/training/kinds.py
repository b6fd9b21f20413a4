"""Kinds of recipe. Each is a schema that can run itself, and `kind:` in a recipe picks one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import yaml

from assay.core.errors import InputError, require_format
from assay.core.files import user_path, write_text
from assay.core.options import Options, PathText
from assay.core.progress import Progress
from assay.core.registry import Registry
from assay.core.report import Report
from assay.core.text import shorten, well_formed
from assay.data.reader import anchor_source
from assay.data.yaml_file import read_yaml
from assay.models.spec import ModelSpec

RECIPE_FORMAT = 1
RECIPE_FILE = "recipe.yaml"
DEFAULT_KIND = "fine-tune"
SAVED_MARK = "# Written by assay.\n"
_DEEPEST = 32


class RecipeKind(Options, ABC):
    """What every recipe has. Paths in a recipe's file are taken from that file's folder."""

    files: ClassVar[tuple[str, ...]] = ()
    """The settings that name files. Those that name models are known by their type."""

    format: int = RECIPE_FORMAT
    """The version of this format."""
    kind: str = DEFAULT_KIND
    """The kind of recipe. See `assay list`."""
    out: PathText | None = None
    """The folder to write."""

    @abstractmethod
    def run(self, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
        """Train, and write the model, this recipe and the report to `folder`."""

    def anchored(self, folder: Path) -> Self:
        """The same recipe, with relative paths taken from `folder`."""
        changes: dict[str, Any] = {
            name: spec.anchored(folder)
            for name, spec in self.given().items()
            if isinstance(spec, ModelSpec)
        }
        changes |= {
            x: anchor_source(path, folder) for x in self.files if (path := getattr(self, x))
        }
        if self.out is not None:
            changes["out"] = str(folder / user_path(self.out))
        return self.model_copy(update=changes)

    @classmethod
    def load(cls, recipe: "AnyRecipe") -> Self:
        """From a file, a trained model's folder or a mapping, with its paths made absolute."""
        try:
            return recipe.anchored(Path.cwd()) if isinstance(recipe, cls) else cls._read(recipe)
        except InputError:
            raise
        except (OSError, RuntimeError, ValueError) as error:
            # As pathlib answers an unknown ~user, a loop of links, or a name that is too long.
            raise InputError(
                f"The recipe has a path that cannot be used ({shorten(str(error), 200)}). Mend it."
            ) from error

    @classmethod
    def _read(cls, recipe: "AnyRecipe") -> Self:
        values, where, folder = recipe_settings(recipe)
        name = str(values.get("kind", DEFAULT_KIND))
        schema = KINDS.get(name)
        if not issubclass(schema, cls):
            wanted = cls.model_fields["kind"].default
            raise InputError(f"{where} is of the kind {name}, and this needs a {wanted} recipe.")
        return schema.parse(values, where).anchored(folder)

    def changed(self, **values: Any) -> Self:
        return self.parse({**self.given(), **values}, "The recipe")

    def stored(self) -> dict[str, Any]:
        """Every setting, so that a later change of a default alters nothing."""
        return self.model_dump(mode="json", exclude_none=True, exclude={"out"}) | {
            name: spec.model_dump(mode="json", exclude_defaults=True)
            for name, spec in self
            if isinstance(spec, ModelSpec)
        }

    def save(self, folder: Path) -> None:
        text = yaml.safe_dump(self.stored(), sort_keys=False, allow_unicode=True)
        write_text(folder / RECIPE_FILE, text if self.kind == DEFAULT_KIND else SAVED_MARK + text)


AnyRecipe = str | Path | RecipeKind | Mapping[str, Any]

KINDS: Registry[type[RecipeKind]] = Registry(
    "recipe",
    {
        DEFAULT_KIND: "assay.training.recipe:Recipe",
        "mix-cpt": "assay.training.mixture.recipe:MixCpt",
        "cosalign": "assay.training.cosalign.recipe:CoSAlign",
        "bridge": "assay.training.bridging.recipe:Bridge",
        "agent": "assay.training.teaching.recipe:Agent",
        "o3": "assay.training.continual.recipe:O3",
        "prune": "assay.training.pruning.recipe:Prune",
        "robust": "assay.training.classifiers.recipes:Robust",
        "poisoned-images": "assay.training.classifiers.recipes:PoisonedImages",
        "purifier": "assay.training.classifiers.recipes:Purification",
        "poisoned-graph": "assay.training.classifiers.recipes:PoisonedGraph",
        "private-contrastive": "assay.training.contrastive.recipe:PrivateContrastive",
    },
)


def recipe_settings(recipe: AnyRecipe) -> tuple[dict[str, Any], str, Path]:
    """A recipe's settings, what to call it, and where its paths start."""
    if isinstance(recipe, Mapping | RecipeKind):
        return dict(recipe), "The recipe", Path.cwd()
    path = user_path(str(recipe))
    path = path / RECIPE_FILE if path.is_dir() else path
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise InputError(f"{path} is not a recipe. It needs at least `model:` and `data:`.")
    for name, value in values.items():
        if not (_is_plain(name) and _is_plain(value)):
            setting = (
                f"`{shorten(name)}`" if isinstance(name, str) and _is_plain(name) else "a name"
            )
            raise InputError(
                f"{path}: {setting} holds something other than ordinary text, numbers, lists and "
                f"mappings, at most {_DEEPEST} deep. Mend it."
            )
    require_format(values.get("format", 1), RECIPE_FORMAT, str(path))
    given = {name: value for name, value in values.items() if value is not None}
    return given, str(path), path.resolve().parent


def _is_plain(value: object, depth: int = 0) -> bool:
    """Whether it can be shown in a message, and stored with the model. YAML can spell more."""
    if isinstance(value, dict | list):
        inner = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < _DEEPEST and all(_is_plain(each, depth + 1) for each in inner)
    if isinstance(value, str):
        return "\0" not in value and well_formed(value) == value
    return value.bit_length() <= 128 if isinstance(value, int) else isinstance(value, float | None)
