"""Score files: one table for the target, and one for each reference model."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from assay.core.errors import InputError, require_format
from assay.core.files import user_path, write_text
from assay.core.text import counted, digest, shorten
from assay.data.reader import TableSource, read_table
from assay.data.results.base import Reading
from assay.data.results.scores import read_scores
from assay.data.suite import GROUP_NAMES, ID_NAMES
from assay.data.table import Table, cell_text, is_blank, plain_name
from assay.gate.units import link
from assay.privacy.usage.attack import Evidence, Flags
from assay.stats.arguments import Floats

SCORES_FORMAT = 1
MOST_REFERENCES = 64
_KINDS = ("logprob", "loss", "probability", "score")
_COLUMNS = {
    "id": ID_NAMES,
    "logprob": ["log_prob", "log_probability", "log_likelihood"],
    "loss": ["nll"],
    "probability": ["prob"],
    "score": [],
    "member": ["is_member", "trained"],
    "population": ["is_population"],
    "group": GROUP_NAMES,
    "format": [],
}
_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx", ".gz")
# Below this, a classifier's probability is rounding error.
_LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class ScoreFile:
    """One model's scores. Higher means member, and NaN is missing."""

    source: str
    ids: Sequence[str]
    scores: Floats
    members: Flags | None
    """`None` for the target."""
    population: Flags
    groups: Sequence[str | None]
    are_logprobs: bool = True

    def save(self, path: Path) -> None:
        columns = {
            "id": self.ids,
            "logprob": ["" if np.isnan(each) else each for each in self.scores.tolist()],
            **({} if self.members is None else {"member": self.members.astype(int).tolist()}),
            "population": self.population.astype(int).tolist(),
            "group": self.groups,
            "format": [SCORES_FORMAT] * len(self.ids),
        }
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [columns, *zip(*columns.values(), strict=True)]
        )
        write_text(path, text.getvalue())


def logarithms(probabilities: Floats) -> Floats:
    return np.asarray(np.log(probabilities.clip(_LEAST_PROBABILITY, 1)))


def read_score_files(
    sources: Sequence[TableSource], reading: Reading, notes: list[str]
) -> list[ScoreFile]:
    """A folder stands for the tables in it."""
    listed: list[TableSource] = []
    for source in sources:
        if isinstance(source, str | Path) and (folder := user_path(source)).is_dir():
            folder = folder / "scores" if (folder / "scores").is_dir() else folder
            files = (x for x in folder.glob("[!.~]*") if x.suffix.lower() in _SUFFIXES)
            listed += sorted(files)
        else:
            listed.append(source)
    if len(listed) > MOST_REFERENCES + 1:
        raise InputError(f"Give at most {MOST_REFERENCES} reference models' score files.")
    return [read_score_file(source, reading, notes) for source in listed]


def read_score_file(source: TableSource, reading: Reading, notes: list[str]) -> ScoreFile:
    expected = {*_COLUMNS, *(name for each in _COLUMNS.values() for name in each)}
    expected |= set(map(plain_name, reading.columns.values()))
    table = read_table(source, expected, encoding=reading.encoding)
    notes += table.notes
    # One mapping serves all the files, and not each has these columns.
    chosen = {
        role: name
        for role, name in reading.columns.items()
        if role not in ("member", "population", "group")
        or not name
        or table.matching({plain_name(name)})
    }
    roles = table.assign(_COLUMNS, chosen)
    if "format" in roles and (version := cell_text(table.columns[roles["format"]][0])).isdecimal():
        require_format(int(version), SCORES_FORMAT, table.source)
    kinds = [kind for kind in _KINDS if chosen.get(kind)] or [x for x in _KINDS if x in roles]
    if len(kinds) != 1 or "id" not in roles:
        raise InputError(
            f"{table.source} needs an id column and just one of logprob, loss, probability and "
            f"score; it has {shorten(', '.join(map(repr, table.columns)), 200)}. Name them, as in "
            "--column loss=NAME."
        )
    named = table.columns[roles["group"]] if "group" in roles else [None] * len(table)
    return ScoreFile(
        table.source,
        _ids(table, roles["id"]),
        _scores(table, roles[kinds[0]], kinds[0], reading),
        _flags(table, roles["member"]) if "member" in roles else None,
        _flags(table, roles["population"]) if "population" in roles else np.zeros(len(table), bool),
        [cell_text(cell).strip() or None for cell in named],
        kinds[0] != "score",
    )


def _ids(table: Table, column: str) -> list[str]:
    first: dict[str, int] = {}
    for row, cell in enumerate(table.columns[column]):
        if is_blank(cell):
            raise InputError(f"{table.where(row)} has no id. Fill it in, or remove the row.")
        if first.setdefault(name := cell_text(cell).strip(), row) != row:
            raise InputError(
                f"{table.where(row)} repeats the id {shorten(name)!r}. Give each row one score."
            )
    return list(first)


def _scores(table: Table, column: str, kind: str, reading: Reading) -> Floats:
    values = read_scores(table, column, reading)
    low, high, rule = {
        "logprob": (-np.inf, 0, "a log-probability is at most 0"),
        "loss": (0, np.inf, "a loss is at least 0"),
        "probability": (0, 1, "a probability lies between 0 and 1"),
        "score": (-np.inf, np.inf, ""),
    }[kind]
    if (outside := (values < low - 1e-6) | (values > high + 1e-6)).any():
        row = int(outside.argmax())
        raise InputError(
            f"{table.where(row)}: {column} is {values[row]:g}, and {rule}. For any other figure "
            f"in which higher means member, pass --column 'score={column}'"
        )
    return logarithms(values) if kind == "probability" else -values if kind == "loss" else values


def _flags(table: Table, column: str) -> Flags:
    """An empty cell is a no."""
    values = np.nan_to_num(read_scores(table, column, Reading()))
    if (other := ~np.isin(values, (0, 1))).any():
        raise InputError(f"{table.where(int(other.argmax()))}: {column} must be true or false.")
    return np.asarray(values == 1)


def join(files: Sequence[ScoreFile], notes: list[str]) -> Evidence:
    """Match rows by id. The order of the rows and of the files changes nothing."""
    targets = [each for each in files if each.members is None]
    references = [each for each in files if each.members is not None]
    if len(targets) != 1 or len(references) < 2:
        raise InputError(
            "Give one score file with no `member` column, for the target, and at least two with "
            f"one, for reference models. These are {len(targets)} and {len(references)}"
            + (f"; without it are {', '.join(x.source for x in targets[:3])}." if targets else ".")
        )
    (target,) = targets
    ids = sorted(target.ids)
    for each in references:
        if odd := sorted(set(each.ids) ^ set(ids)):
            raise InputError(
                f"{counted(len(odd), 'id is', 'ids are')} in only one of {each.source} and "
                f"{target.source}, such as {shorten(odd[0])!r}. Score the same rows in each."
            )
        if each.are_logprobs != target.are_logprobs:
            raise InputError(f"{each.source} and {target.source} hold different kinds of score.")
    files = [target, *references]
    orders = [sorted(range(len(ids)), key=each.ids.__getitem__) for each in files]
    aligned = list(zip(files, orders, strict=True))
    scores = np.array([each.scores[order] for each, order in aligned])
    members = np.array([x.members[order] for x, order in aligned if x.members is not None])
    population = np.any([each.population[order] for each, order in aligned], axis=0)
    groups = link(len(ids), *([each.groups[at] for at in order] for each, order in aligned))
    if (both := members & population).any():
        model, row = np.argwhere(both)[0]
        raise InputError(
            f"{references[model].source}: the row {shorten(ids[row])!r} is a member, and is in the "
            "population too. The population must be rows that no model was trained on."
        )
    keys = [
        digest(one.tolist(), two.tolist()) for one, two in zip(members, scores[1:], strict=True)
    ]
    for at, key in enumerate(keys):
        if (first := keys.index(key)) != at:
            raise InputError(
                f"{references[at].source} repeats {references[first].source}, which would hide "
                "how training runs vary. Give each reference model once."
            )
    order = np.argsort(keys)
    evidence = Evidence(
        scores[0], scores[1:][order], members[order], population, groups, target.are_logprobs
    )
    known = ~np.isnan(scores).any(0)
    for each, seen in zip(references, members[:, known & ~population], strict=True):
        if len(seen) and (seen.all() or not seen.any()):
            raise InputError(
                f"{each.source} has {'only' if seen.all() else 'no'} members, so it gives one of "
                "the two rates alone. Train each reference on a random half of the data set."
            )
    if not known.all():
        notes.append(
            f"Left out {counted(int((~known).sum()), 'row')} that some model has no score for, "
            f"such as {shorten(ids[int(known.argmin())])!r}. The share is of the other rows."
        )
    return evidence.of(known)
