"""Find the two sides' results, and which metrics they share."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from assay.core.errors import InputError, suggest
from assay.core.files import user_path
from assay.core.messages import transcript
from assay.core.text import digest, shorten
from assay.data.reader import TableSource
from assay.data.results.base import Collector, Reading, Results
from assay.data.results.reader import read_results
from assay.data.table import plain_name
from assay.gate.store import RUN_FILE, RunStore
from assay.render.output import REPORT_FILE

RUN = "an assay run"
_ROLES = ("baseline", "candidate")

Pair = tuple[Results, Results]


def load(source: TableSource, reading: Reading) -> list[Results]:
    if isinstance(source, str | Path):
        path = user_path(source)
        folder = path.parent if path.name in (RUN_FILE, REPORT_FILE) else path
        if (folder / RUN_FILE).is_file():
            results = _read_run(folder)
            for each in results:
                each.apply_columns(reading.columns)
            return results
    return read_results(source, reading)


def _read_run(folder: Path) -> list[Results]:
    results = []
    with closing(RunStore.open(folder, write=False)) as store:
        config = store.fact("config")
        for name in (check["name"] for check in config["checks"]):
            suite, rows, scale = store.suite(name), store.scores(name), store.fact(f"scale:{name}")
            if not (rows and scale):
                raise InputError(
                    f"The run in {folder} has not scored {name}. Finish it with --resume."
                )
            unscored = set(store.positions_in_use(name)) - {row.position for row in rows}
            collector = Collector(folder, RUN)
            for role in config["models"]:
                outcomes = [(row.position, row.outcomes[role]) for row in rows]
                for position, outcome in [*outcomes, *((at, None) for at in sorted(unscored))]:
                    item = suite.items[position]
                    collector.add(
                        role,
                        (name,),
                        item.id,
                        outcome.score if outcome else None,
                        {column: item.row[column] for column in suite.other_columns},
                        prompt=transcript(item.messages),
                        answer=" | ".join(item.answers),
                        reply=outcome.text if outcome else "",
                        error=outcome.note if outcome else "the run stopped before this item",
                        group=item.group,
                        content=digest(item.input_key, item.answers),
                        input=item.input_key,
                    )
            results += [
                replace(
                    each,
                    scale=scale,
                    lower_is_better=scale["lower_is_better"],
                    stopped_early=bool(unscored),
                )
                for each in collector.results()
            ]
    return results


def find_pairs(
    sources: Sequence[TableSource],
    models: tuple[str | None, str | None],
    reading: Reading,
    *,
    common: bool,
    warnings: list[str],
) -> list[Pair]:
    """The baseline's and the candidate's results for each metric."""
    if len(sources) == 1:
        both = load(sources[0], replace(reading, models=[name for name in models if name]))
        sides = [
            _of_model(both, name or _role_in(both, role), role)
            for name, role in zip(models, _ROLES, strict=True)
        ]
        if sides[0][0] is sides[1][0]:
            raise InputError("--baseline and --candidate name the same model. Name two.")
    else:
        loaded = [
            load(source, replace(reading, models=[name] if name else []))
            for source, name in zip(sources, models, strict=True)
        ]
        sides = _across_files(loaded, models, warnings)
    for name in reading.metrics:
        if not any(_of_metrics(side, [name]) for side in sides):
            known = dict.fromkeys(each.name for side in sides for each in side)
            raise InputError(f"There is no metric {name!r}. {suggest(name, known)}")
    chosen = [_of_metrics(side, reading.metrics) for side in sides]
    for side, picked in zip(sides, chosen, strict=True):
        if not picked:
            raise InputError(
                f"{side[0].source} has no such metric; it has "
                f"{shorten(', '.join(each.name for each in side), 300)}. Name its "
                "own with a second --metric."
            )
    return _match_metrics(chosen[0], chosen[1], common=common, warnings=warnings)


def _names(results: Sequence[Results]) -> list[str]:
    return list(dict.fromkeys(each.model for each in results))


def _role_in(results: Sequence[Results], role: str) -> str:
    names = _names(results)
    if set(_ROLES) <= set(map(plain_name, names)):
        return role
    if len(names) == 1:
        raise InputError(
            f"{results[0].source} holds one model's results. Give the other's too, or name two "
            "columns with --baseline and --candidate."
        )
    raise InputError(
        f"{results[0].source} holds {shorten(', '.join(names), 300)}. Say which is which: "
        "--baseline NAME --candidate NAME"
    )


def _of_model(results: Sequence[Results], name: str, role: str) -> list[Results]:
    chosen = [each for each in results if each.model == name]
    chosen = chosen or [each for each in results if plain_name(each.model) == plain_name(name)]
    if len(_names(chosen)) != 1:
        known = [*filter(None, _names(results)), *results[0].columns]
        raise InputError(
            f"{results[0].source} has no model or column {name!r} for the {role}. "
            f"{suggest(name, known)}"
        )
    return chosen


def _across_files(
    loaded: list[list[Results]], models: tuple[str | None, str | None], warnings: list[str]
) -> list[list[Results]]:
    sides = []
    for results, name, role in zip(loaded, models, _ROLES, strict=True):
        if not results[0].identified:
            raise InputError(
                f"{results[0].source} has no id or prompt column to pair rows by. Name it "
                "(--column id=NAME), or pass --column id= to pair them by position."
            )
        if name is None and results[0].format == RUN and len(_names(results)) == 2:
            name = "candidate"
            warnings.append(f"{results[0].source} is an audit; its candidate's scores were used.")
        sides.append(results if name is None else _of_model(results, name, role))
    names = [_names(side) for side in sides]
    if all(len(each) == 1 for each in names):
        return sides
    if set(names[0]) != set(names[1]):
        role, side = ("baseline", sides[0]) if len(names[0]) > 1 else ("candidate", sides[1])
        raise InputError(
            f"{side[0].source} holds {shorten(', '.join(_names(side)), 300)}. Pick "
            f"one with --{role} NAME."
        )
    # Each provider is set against itself in the other file.
    return [
        [replace(each, model="", metric=(each.model, *each.metric)) for each in side]
        for side in sides
    ]


def _of_metrics(results: list[Results], wanted: Sequence[str]) -> list[Results]:
    """`acc` picks that metric in every task, and `toy/acc,none` picks one."""

    def words(*names: str) -> set[str]:
        return {plain_name(word) for name in names for word in re.split(r"[/,]", name)}

    chosen: set[int] = set()
    for name in wanted:
        exact = {at for at, each in enumerate(results) if each.name == name}
        chosen |= exact or {
            at for at, each in enumerate(results) if words(name) <= words(*each.metric)
        }
    return [results[at] for at in sorted(chosen)] if wanted else results


def _match_metrics(
    baseline: list[Results], candidate: list[Results], *, common: bool, warnings: list[str]
) -> list[Pair]:
    by_name = [{each.name: each for each in side} for side in (baseline, candidate)]
    for side, named in zip((baseline, candidate), by_name, strict=True):
        if repeated := [each for each in side if named[each.name] is not each]:
            raise InputError(
                f"{repeated[0].source} and {named[repeated[0].name].source} both hold "
                f"{repeated[0].name}. Give the one file that you mean."
            )
    if len(baseline) == len(candidate) == 1:
        if baseline[0].name != candidate[0].name:
            warnings.append(
                f"The baseline's {baseline[0].name} was paired with the candidate's "
                f"{candidate[0].name}."
            )
        return [(baseline[0], candidate[0])]
    shared = [name for name in by_name[0] if name in by_name[1]]
    if lone := sorted(by_name[0].keys() ^ by_name[1].keys()):
        listed = f"Only one side has {shorten(', '.join(lone), 300)}."
        if not (common and shared):
            raise InputError(
                f"{listed} Pick with --metric (twice, for two names), or pass --common."
            )
        warnings.append(f"{listed} That was left out.")
    return [(by_name[0][name], by_name[1][name]) for name in sorted(shared)]
