"""Every public name, argument, flag and setting, a line each. To record them: make surface"""

import dataclasses
import inspect
from importlib import import_module
from pathlib import Path
from typing import get_args, get_type_hints, is_typeddict

import typer.main
from pydantic import BaseModel

from assay.checks.spec import SCORERS
from assay.cli.app import app
from assay.models.loading import LOADERS
from assay.training.kinds import KINDS
from assay.training.parts import ADAPTERS, CALLBACKS, OBJECTIVES, OPTIMIZERS, REGULARISERS

RECORD = Path(__file__).parents[1] / "fixtures/surface.txt"
MODULES = ["", ".certificates.graph", ".checks", ".models", ".render", ".stats", ".testing"]
# Methods that only assay's own code has use for.
INTERNAL = {"anchored", "parse", "given", "of", "settings_in", "stored", "changed"}
INTERNAL |= {"build", "built_scorer", "read", "scorer_name", "title", "with_defaults", "kind"}
INTERNAL |= {"check", "clips", "outcomes", "prepare", "require_answers", "settled_by", "grade_all"}
INTERNAL |= {
    "usable_items",
    "as_plain_text",
    "from_json",
    "hopeful_wait",
    "Recipe.run",
    "Reply.to_json",
}


def arguments(name, function):
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.VAR_KEYWORD:
            kinds = [x for x in get_args(each.annotation) if is_typeddict(x)]
            yield from (f"{name}({x}=)" for kind in kinds for x in get_type_hints(kind))
        elif each.name != "self":
            place = "" if each.kind is each.KEYWORD_ONLY else f"{at}: "
            default = "" if each.default is each.empty else f"={each.default!r}"
            yield f"{name}({place}{each.name}{default})"


def settings(name, kind):
    yield name
    for key, field in kind.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        default = (
            default.model_dump(exclude_defaults=True) if isinstance(default, BaseModel) else default
        )
        yield f"{name}.{field.alias or key}" + ("" if field.is_required() else f" = {default!r}")


def members(name, value):
    yield name
    if not inspect.isclass(value):
        yield from arguments(name, value) if inspect.isfunction(value) else ()
        return
    if issubclass(value, BaseModel):
        yield from settings(name, value)
    elif dataclasses.is_dataclass(value) or "__init__" in vars(value):
        yield from arguments(name, value)
    for key in sorted(
        x for x in vars(value).keys() - INTERNAL if not x.startswith(("_", "model_"))
    ):
        if f"{value.__name__}.{key}" in INTERNAL:
            continue
        if isinstance(vars(value)[key], property | classmethod) or inspect.isfunction(
            vars(value)[key]
        ):
            yield f"{name}.{key}"
            yield from (
                arguments(f"{name}.{key}", method)
                if callable(method := getattr(value, key))
                else ()
            )


def commands(group, path):
    for name, command in group.commands.items():
        yield f"{path} {name}"
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        for at, each in enumerate(command.params):
            own = each.opts if each.opts[0].startswith("-") else [f"{at}: {each.name}"]
            yield from (f"{path} {name} {x}" + " (required)" * each.required for x in own)


def surface():
    lines = [*commands(typer.main.get_command(app), "$ assay")]
    for module in (import_module(f"assay{each}") for each in MODULES):
        for name in module.__all__:
            lines += members(f"{module.__name__}.{name}", getattr(module, name))
    lines += [f"model {name}" for name in LOADERS.names()]
    for registry in (SCORERS, KINDS, OBJECTIVES, REGULARISERS, ADAPTERS, OPTIMIZERS, CALLBACKS):
        for name in registry.names():
            lines += settings(f"{registry.kind} {name}", registry.get(name))
    return sorted(set(lines))


if __name__ == "__main__":
    RECORD.write_text("\n".join(surface()) + "\n", encoding="utf-8")
