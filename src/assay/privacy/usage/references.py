"""Train the reference models one by one, keeping each one's scores as soon as it has them."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from assay.checks.blind import overlapping
from assay.core.errors import InputError
from assay.core.files import write_text
from assay.core.progress import Progress, teller
from assay.core.text import counted, digest
from assay.data.results.base import Reading
from assay.gate.units import link
from assay.models.manifests import stored_manifest
from assay.privacy.usage.attack import Flags, Numbers, halves
from assay.privacy.usage.score_files import ScoreFile, read_score_file
from assay.privacy.usage.subject import Subject
from assay.stats.arguments import Floats

USAGE_FORMAT = 1
USAGE_FILE = "usage.json"
SCORES = "scores"


@dataclass(frozen=True)
class Draw:
    """What one reference model is trained on."""

    members: Flags
    padding: Numbers
    seed: int


class References:
    """Pairs of models, each pair trained on the two halves of a random split of the data set."""

    def __init__(self, subject: Subject, size: int | None, seed: int) -> None:
        self._subject, self._seed = subject, seed
        data, padding = subject.data, subject.padding
        # Copies of a row go to one side, or the other side's models would have seen it too.
        copies = [first for first, _ in overlapping(data.contents, data.contents)]
        self.groups = link(len(data), data.groups, copies)
        self.size = size or len(padding)
        """The rows that each model is trained on, as far as the padding goes."""
        taken = {at for _, at in overlapping(data.contents, padding.contents)}
        self._spare = np.array([at for at in range(len(padding)) if at not in taken], np.intp)
        self.notes = self._doubts(len(taken))
        self._key = digest(subject.identity(), self.groups.tolist(), self.size, seed)

    def _doubts(self, taken: int) -> list[str]:
        subject, notes = self._subject, []
        if shared := overlapping(subject.padding.contents, subject.population.contents):
            raise InputError(
                f"{subject.padding.source}, which the references are trained on, holds "
                f"{counted(len(shared), 'row')} of the population, such as its row "
                f"{shared[0][1] + 1}. The population must be rows that no model was trained on."
            )
        if taken:
            notes.append(
                f"{subject.padding.source} holds {counted(taken, 'row')} of the data set. They "
                "were not used as padding."
            )
        half = len(subject.data) // 2
        if not self.size:
            notes.append(
                "The references were trained on half the data set alone. A model that was trained "
                "on more rows remembers each one less, and its share then comes out too low. Give "
                "--padding."
            )
        elif not half <= self.size <= half + len(self._spare) + 1:
            reached = min(max(self.size, half), half + len(self._spare))
            notes.append(
                f"The references were trained on about {reached:,} rows, not {self.size:,}, which "
                "can bias the share. Check --training-size and the padding."
            )
        return notes

    def draws(self, count: int) -> Iterator[Draw]:
        """A larger count goes on from a smaller one."""
        for pair in range(count // 2):
            rng = np.random.default_rng([self._seed, pair])
            half = halves(self.groups, rng)
            for members in (half, ~half):
                padding = rng.permutation(self._spare)[: max(self.size - int(members.sum()), 0)]
                yield Draw(members, padding, int(rng.integers(2**31)))

    def claim(self, folder: Path) -> None:
        write_text(folder / USAGE_FILE, json.dumps({"format": USAGE_FORMAT, "key": self._key}))

    def require_same(self, folder: Path) -> None:
        """Refuse a folder whose references are not these."""
        stored = stored_manifest(
            folder / USAGE_FILE, USAGE_FORMAT, "`assay privacy usage`", "Start a new run."
        )
        if stored.get("key") != self._key:
            raise InputError(
                f"The references in {folder} have other rows, another recipe, size or seed. "
                "Restore those, or start a new run."
            )

    def score_file(self, source: str, scores: Floats, members: Flags | None) -> ScoreFile:
        data, population = self._subject.data, self._subject.population
        ids = [f"data-{number + 1:07}" for number in data.numbers]
        ids += [f"population-{number + 1:07}" for number in population.numbers]
        return ScoreFile(
            source,
            ids,
            scores,
            None if members is None else np.pad(members, (0, len(population))),
            np.arange(len(ids)) >= len(data),
            [*map(str, self.groups.tolist()), *[None] * len(population)],
        )

    def scores(
        self, count: int, folder: Path, reuse: Path | None, progress: Progress | None
    ) -> Iterator[ScoreFile]:
        for number, draw in enumerate(self.draws(count), 1):
            name = f"reference-{number}"
            paths = [each / SCORES / f"{name}.csv" for each in (folder, reuse) if each]
            if kept := next(filter(Path.is_file, paths), None):
                file = read_score_file(kept, Reading(), [])
            else:
                used = np.flatnonzero(draw.members)
                scores = self._subject.score_reference(used, draw.padding, draw.seed, folder / name)
                file = self.score_file(name, scores, draw.members)
            file.save(paths[0])
            shutil.rmtree(folder / name, ignore_errors=True)
            teller(progress)("references", number, count)
            yield file
