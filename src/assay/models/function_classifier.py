"""A PyTorch module, or a function of an image or of a batch, as a classifier."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from assay.core.errors import InputError, require_extra
from assay.core.functions import blamed
from assay.models.base import Ability, Model
from assay.models.class_scores import ScoreReader
from assay.models.classifying import takes
from assay.models.requests import Classify, Reply, Request

_BATCH = 32


class FunctionClassifier(Model):
    """`image` is one of Pillow's, `images` a tensor from 0 to 1, and `texts` a list."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.name, self._function, self._takes = name, function, takes(function)
        self._reader = ScoreReader(name)
        if self._takes != "texts":
            needed = ["PIL", *["torch", "transformers"] * (self._takes == "images")]
            require_extra("vision", f"The image classifier {name}", *needed)

    def can(self, ability: Ability) -> bool:
        return ability == "classify" or (ability == "see" and self._takes != "texts")

    def round_sizes(self, request: Request) -> tuple[int, int]:
        return _BATCH, 8 * _BATCH

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "kind": "function"}

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        asked = [each for each in requests if isinstance(each, Classify)]
        if self.can("see") and not all(each.image for each in asked):
            raise InputError(f"{self.name} takes images, and an item has none. Give each one.")
        for start in range(0, len(asked), _BATCH):
            with ExitStack() as stack:
                if hasattr(self._function, "state_dict") or self._takes == "images":
                    import torch

                    from assay.models.local.pixels import in_mode

                    stack.enter_context(torch.no_grad())
                    if isinstance(self._function, torch.nn.Module):
                        stack.enter_context(in_mode(self._function, training=False))
                found = self._outputs(asked[start : start + _BATCH])
            yield dict(enumerate(self._reader.replies(found), start))

    def _outputs(self, asked: Sequence[Classify]) -> list[Any]:
        images = [each.image for each in asked if each.image]
        if self._takes == "images":
            from assay.models.local.batching import by_shape
            from assay.models.local.pixels import Pixels

            model, found = Pixels(self._function, self.name), dict[int, Any]()
            for alike, batch in by_shape(dict(enumerate(map(model.tensor, images)))):
                found.update(zip(alike, model(batch), strict=True))
            return [found[at] for at in range(len(images))]
        with blamed(self.name):
            if self._takes == "image":
                return [self._function(each.pixels()) for each in images]
            listed = list(self._function([each.text for each in asked]))
        if len(listed) != len(asked):
            raise InputError(f"{self.name} must return one result for each text. Mend it.")
        return listed
