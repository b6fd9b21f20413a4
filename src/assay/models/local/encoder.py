"""Text classifiers, reward models and embedding models."""

import json
import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch

from assay.core.errors import InputError
from assay.core.text import digest
from assay.models.base import Ability
from assay.models.local.batching import batches, pad
from assay.models.local.checkpoint import loading
from assay.models.local.dense import Dense, dense_layers
from assay.models.local.model import LocalModel
from assay.models.local.passes import rewards
from assay.models.local.prompting import Prompter
from assay.models.local.sequences import RewardEncoder
from assay.models.requests import (
    NUMERICAL_FAILURE,
    Classify,
    Embed,
    Rate,
    Reply,
    Request,
    request_text,
    too_long,
)


class _Encoder(LocalModel):
    """A text longer than the window is read in pieces, which are averaged by length."""

    def _answer(self, requests: dict[int, Request]) -> Iterator[dict[int, Reply]]:
        positions = list(requests)
        pieces = [self._pieces(request) for request in requests.values()]
        filler = self._tokenizer.pad_token_id or 0
        for batch in batches([sum(map(len, each)) for each in pieces], self._batch_size):
            rows = [piece for at in batch for piece in pieces[at]]
            outputs = []
            with self._using() as module:
                # Without a padding token, a classifier cannot find a padded row's last token.
                step = self._batch_size if module.config.pad_token_id is not None else 1
                for start in range(0, len(rows), step):
                    ids, mask = pad(rows[start : start + step], "right", filler, module.device)
                    outputs.append(self._read(module(input_ids=ids, attention_mask=mask), mask))
            by_text = torch.cat(outputs).cpu().split([len(pieces[at]) for at in batch])
            replies = {}
            for at, values in zip(batch, by_text, strict=True):
                weights = torch.tensor([float(len(piece)) for piece in pieces[at]])
                mean = weights @ values / weights.sum()
                replies[positions[at]] = (
                    self._reply(mean.tolist()) if mean.isfinite().all() else NUMERICAL_FAILURE
                )
            yield replies

    def _pieces(self, request: Request) -> list[list[int]]:
        hypothesis = request.hypothesis if isinstance(request, Classify) else None
        limit = min(self._window or 512, self._tokenizer.model_max_length)
        encoded = self._tokenizer(
            [request_text(request)],
            [hypothesis] if hypothesis else None,
            truncation="only_first",
            max_length=limit,
            return_overflowing_tokens=True,
            split_special_tokens=True,
        )
        return [piece or [self._tokenizer.eos_token_id] for piece in encoded["input_ids"]]

    @abstractmethod
    def _read(self, output: Any, mask: torch.Tensor) -> torch.Tensor:
        """One vector for each row of a batch."""

    @abstractmethod
    def _reply(self, values: list[float]) -> Reply: ...


class Classifier(_Encoder):
    def can(self, ability: Ability) -> bool:
        return ability == "classify" or (ability == "rate" and len(self.labels()) == 1)

    def labels(self) -> list[str]:
        count = self._network.head_size or self._config.num_labels
        return [self._config.id2label.get(at, f"LABEL_{at}") for at in range(count)]

    def _answer(self, requests: dict[int, Request]) -> Iterator[dict[int, Reply]]:
        rating = {at: each for at, each in requests.items() if isinstance(each, Rate)}
        yield from super()._answer({at: each for at, each in requests.items() if at not in rating})
        if rating:
            yield from self._rate(rating)

    def _rate(self, requests: dict[int, Rate]) -> Iterator[dict[int, Reply]]:
        prompter = Prompter(self._tokenizer, self.spec.template, self.name, encoder_decoder=False)
        encoder = RewardEncoder(prompter, self._window)
        sequences = {
            at: [encoder.encode(request.messages, reply) for reply in request.replies]
            for at, request in requests.items()
        }
        for at in [at for at, each in sequences.items() if any(tokens.cut for tokens in each)]:
            del sequences[at]
            yield {at: too_long(f"it does not fit the window of {self.name}")}
        positions = list(sequences)
        for batch in batches([sum(map(len, sequences[at])) for at in positions], self._batch_size):
            chosen = [positions[at] for at in batch]
            with self._using() as module:
                values = rewards(module, [tokens for at in chosen for tokens in sequences[at]])
            parts = values.split([len(sequences[at]) for at in chosen])
            yield {
                at: Reply(rewards=part.tolist()) if part.isfinite().all() else NUMERICAL_FAILURE
                for at, part in zip(chosen, parts, strict=True)
            }

    def _read(self, output: Any, mask: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = output.logits.float()
        independent = self._config.problem_type == "multi_label_classification"
        return logits.sigmoid() if independent or logits.shape[1] == 1 else logits.softmax(-1)

    def _reply(self, values: list[float]) -> Reply:
        return Reply(labels=dict(zip(self.labels(), values, strict=True)))


class Embedder(_Encoder):
    def can(self, ability: Ability) -> bool:
        return ability == "embed"

    def fingerprint(self) -> str:
        heads = [layer.fingerprint for layer in self.dense]
        return digest(super().fingerprint(), heads, self._pooling)

    @cached_property
    def dense(self) -> list[Dense]:
        """The layers that follow the pooling."""
        return dense_layers(self._network.checkpoint.folder)

    def vector(self, module: Any, text: str) -> torch.Tensor:
        """What `module`, as this model's weights, makes of one text. It keeps its gradient."""
        ids, mask = pad(
            self._pieces(Embed(text)), "right", self._tokenizer.pad_token_id or 0, module.device
        )
        shares = mask.sum(1) / mask.sum()
        return self._projected(
            shares @ self._read(module(input_ids=ids, attention_mask=mask), mask)
        )

    def _projected(self, vector: torch.Tensor) -> torch.Tensor:
        for layer in self.dense:
            vector = layer(vector)
        return vector

    @cached_property
    def _pooling(self) -> str:
        path = self._network.checkpoint.folder / "1_Pooling" / "config.json"
        with loading(str(path)):
            found = dict(json.loads(path.read_bytes())) if path.is_file() else {}
        modes = [x.removeprefix("pooling_mode_") for x, y in found.items() if y is True]
        modes = [found["pooling_mode"]] if "pooling_mode" in found else modes
        modes = [str(x).partition("_token")[0] for x in modes if x != "include_prompt"] or ["mean"]
        if modes not in (["mean"], ["cls"], ["lasttoken"]):
            raise InputError(
                f"{self.name} pools by {' and '.join(modes)}, and assay knows mean, cls and "
                "lasttoken. Pick another model, or serve it on an endpoint."
            )
        return str(modes[0])

    def _read(self, output: Any, mask: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = output.last_hidden_state.float()
        if self._pooling == "cls":
            return states[:, 0]
        if self._pooling == "lasttoken":
            return states[torch.arange(len(states)), mask.sum(1) - 1]
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def _reply(self, values: list[float]) -> Reply:
        if self.dense:
            values = self._projected(torch.tensor(values)).tolist()
        return Reply(vector=values) if all(map(math.isfinite, values)) else NUMERICAL_FAILURE
