"""Hugging Face's image classifiers, in an audit."""

from collections.abc import Iterator
from functools import cached_property

from assay.models.base import Ability
from assay.models.class_scores import labelled
from assay.models.local.batching import by_shape
from assay.models.local.model import LocalModel
from assay.models.local.pixels import Preparation
from assay.models.requests import Classify, Reply, Request


class ImageClassifier(LocalModel):
    reads_text = False

    def can(self, ability: Ability) -> bool:
        return ability in ("classify", "see")

    def labels(self) -> list[str]:
        return [self._config.id2label[at] for at in range(self._config.num_labels)]

    @cached_property
    def _preparation(self) -> Preparation:
        return Preparation.of(self._network.checkpoint)

    def _answer(self, requests: dict[int, Request]) -> Iterator[dict[int, Reply]]:
        images = {at: x.image for at, x in requests.items() if isinstance(x, Classify) and x.image}
        yield {at: Reply(error="it has no image") for at in requests.keys() - images.keys()}
        positions, names = list(images), self.labels()
        independent = self._config.problem_type == "multi_label_classification"
        for start in range(0, len(positions), self._batch_size):
            own = positions[start : start + self._batch_size]
            values = {at: self._preparation.values(images[at]) for at in own}
            for alike, batch in by_shape(values):
                with self._using() as module:
                    placed = batch.to(module.device, module.dtype)
                    logits = module(pixel_values=placed).logits.float()
                chances = logits.sigmoid() if independent else logits.softmax(-1)
                rows = zip(alike, chances.tolist(), strict=True)
                yield {at: labelled(_summed(names, row)) for at, row in rows}


def _summed(names: list[str], chances: list[float]) -> dict[str, float]:
    """ImageNet has two classes named crane."""
    found = dict.fromkeys(names, 0.0)
    for name, chance in zip(names, chances, strict=True):
        found[name] += chance
    return found
