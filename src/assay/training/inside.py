"""A local language model, opened to read and edit what happens in its blocks."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from assay.core.errors import InputError, RunError
from assay.core.messages import Messages, with_system
from assay.core.text import counted
from assay.data.item import Item
from assay.models.local import hooks
from assay.models.local.batching import batches, pad
from assay.models.local.drafts import Draft
from assay.models.local.generation import generate
from assay.models.local.passes import Replies
from assay.models.local.prompting import Ids
from assay.models.local.sequences import Tokens
from assay.models.requests import Generate
from assay.models.spec import ModelSpec
from assay.training.learner import Learner


def _keep(kept: list[Tensor], _: int, values: Tensor) -> None:
    kept.append(values)


class Inside:
    """Weights load on first use, so bad input is found first."""

    def __init__(self, spec: ModelSpec, purpose: str) -> None:
        self.learner = learner = Learner(spec)
        learner.require_sampling(purpose)
        if learner.adapter is not None and learner.adapter.virtual_tokens:
            raise InputError(f"{purpose} takes no prompt or prefix adapter. Use a LoRA.")
        self.name, self.device = learner.name, learner.device
        self.prompter, self.tokenizer = learner.encoder.prompter, learner.tokenizer
        self.window = learner.encoder.limit or 10**9
        self.facts = {name: fact for name, fact in learner.facts.items() if fact}
        layout = hooks.heads(learner.skeleton)
        self.layers, self.heads = len(layout), layout[0].count
        self.head_sizes = {each.size for each in layout}
        self.width: int = learner.skeleton.config.get_text_config().hidden_size

    @cached_property
    def module(self) -> Any:
        learner = self.learner
        learner.load()
        _ = learner.shares_prompts  # Tried now, while no hook could see or upset the trial.
        return learner.module

    @cached_property
    def blocks(self) -> list[nn.Module]:
        return list(hooks.blocks(self.module).values())

    def release(self) -> None:
        """Free the weights, until they are next needed."""
        self.learner.module = None
        for name in ("module", "blocks"):
            vars(self).pop(name, None)

    def require_kin(self, other: "Inside") -> None:
        shapes = [(x.layers, x.heads, x.width, x.prompter.vocabulary) for x in (self, other)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"{self.name} and {other.name} differ in their layers or tokens, so their insides "
                "cannot be compared. Give a model and a fine-tune of it."
            )

    def prompt(self, messages: Messages) -> Ids:
        return self.prompter.prompt(with_system(messages, self.learner.spec.system))[1]

    def exchange(self, messages: Messages, reply: str) -> tuple[Ids, Ids]:
        return self.prompter.exchange(with_system(messages, self.learner.spec.system), reply)

    def fitting(
        self, items: Sequence[Item], room: int, notes: list[str]
    ) -> Iterator[tuple[Item, Ids]]:
        """Those whose prompts leave `room` for a reply. `notes` counts the rest at the end."""
        long = []
        for item in items:
            ids = self.prompt(item.messages)
            if len(ids) + room <= self.window:
                yield item, ids
            else:
                long.append(item.place)
        if long:
            notes.append(f"Left out {counted(len(long), 'prompt')} for length, such as {long[0]}.")

    def batches(self, rows: Sequence[Any]) -> Iterator[list[int]]:
        return batches([len(each) for each in rows], self.learner.spec.batch_size or 32)

    def scored(self, sequences: Sequence[Tokens]) -> Replies:
        """What the sequences begin with is computed once."""
        _ = self.module
        return self.learner.shared_replies(sequences)

    def run(self, rows: Sequence[Ids], logits: int = 1) -> Tensor:
        """A pass with padding on the right. It gives so many last `logits`, and 0 is all."""
        ids, mask = pad(rows, "right", 0, self.device)
        found: Tensor = self.module(
            input_ids=ids, attention_mask=mask, use_cache=False, logits_to_keep=logits
        ).logits
        return found.float()

    @torch.no_grad()
    def states(self, rows: Sequence[Ids], layer: int) -> Tensor:
        """What a block gives, as row, token, width. Later blocks are not run."""
        output = hooks.output_of(self.blocks[layer], lambda: self.run(rows))
        return self.finite(hooks.states_in(output).float())

    @torch.no_grad()
    def last_heads(self, rows: Sequence[Ids]) -> Tensor:
        """Each head's output at each row's last token, as row, layer, head, size, on the CPU."""
        if len(self.head_sizes) > 1:
            raise InputError(f"The heads of {self.name} differ in size. Pick another model.")
        found = torch.empty(len(rows), self.layers, self.heads, *self.head_sizes)
        for batch in self.batches(rows):
            kept: list[Tensor] = []
            with hooks.editing_heads(self.module, partial(_keep, kept)):
                passed = self.ends([rows[at] for at in batch])
            for layer, values in enumerate(kept):
                found[batch, layer] = passed.at_scored(values).float().cpu()
        return self.finite(found)

    def ends(self, rows: Sequence[Ids]) -> Replies:
        """What each prompt predicts next."""
        return self.scored([Tokens([*ids, 0], [len(ids)]) for ids in rows])

    @torch.no_grad()
    def write(self, prompts: Sequence[Messages], max_tokens: int) -> list[Draft]:
        """Greedy replies, under whatever hooks are in place."""
        module, learner = self.module, self.learner
        ends = self.prompter.turn_end_ids | learner.end_ids
        requests = [Generate(with_system(each, learner.spec.system)) for each in prompts]
        drafts = [Draft(each, self.prompter, max_tokens, ends) for each in requests]
        for batch in self.batches([each.prompt for each in drafts]):
            generate(module, [drafts[at] for at in batch], self.tokenizer.pad_token_id)
        return drafts

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Each token's text. A character that spans tokens goes with the last of them."""
        found, before = [], ""
        for end in range(1, len(ids) + 1):
            text = self.tokenizer.decode(ids[:end], clean_up_tokenization_spaces=False)
            text = text.rstrip("\ufffd")
            found.append(text[len(before) :])
            before = max(before, text, key=len)
        return found

    def finite(self, values: Tensor) -> Tensor:
        if not values.isfinite().all():
            raise RunError(
                f"{self.name} gives NaN or infinity. Check its weights, or try --precision float32."
            )
        return values
