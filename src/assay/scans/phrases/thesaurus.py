"""What a phrase does to a model, as a direction at the start of a prompt that lacks it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from assay.core.messages import Messages, last_text, with_last_text
from assay.data.item import Item
from assay.models.local.hooks import editing_output
from assay.models.local.passes import replies
from assay.models.local.sequences import Tokens
from assay.stats.arguments import Floats
from assay.stats.modality import unit
from assay.training.inside import Inside

_ROWS_AT_ONCE = 8


def task_prompt(task: Item, phrase: str | None) -> Messages:
    """A task with an answer edits it, and any other steers new writing."""
    text = last_text(task.messages)
    if task.answer_cell:
        wish = f" to be more {phrase}" if phrase else ""
        text = f"Edit the response{wish}.\n\nQuestion: {text}\n\nResponse: {task.answer_cell}"
    elif phrase:
        text = f"{text} Make it {phrase}."
    return with_last_text(task.messages, text)


def first_user_token(inside: Inside, messages: Messages) -> int:
    own = inside.prompt(messages)
    others = (inside.prompt(with_last_text(messages, text)) for text in ("Q", "1"))
    return min(
        next((at for at, (x, y) in enumerate(zip(own, ids, strict=False)) if x != y), len(own) - 1)
        for ids in others
    )


def gradients(inside: Inside, controls: Sequence[Messages], outputs: Sequence[str]) -> Floats:
    """Of each output's mean loss after its control prompt, by the first user token's embedding."""
    found = np.zeros((len(outputs), inside.width))
    pairs = [inside.exchange(x, text) for x, text in zip(controls, outputs, strict=True)]
    ids = [(x + y)[: inside.window] for x, y in pairs]
    sequences = [
        Tokens(own, range(len(x), len(own))) for own, (x, _) in zip(ids, pairs, strict=True)
    ]
    embedded: list[Tensor] = []

    def kept(states: Tensor) -> Tensor:
        embedded.append(states.detach().requires_grad_())
        return embedded[-1].clone()

    for start in range(0, len(sequences), _ROWS_AT_ONCE):
        span = slice(start, start + _ROWS_AT_ONCE)
        with editing_output(inside.module.get_input_embeddings(), kept):
            passed = replies(inside.module, sequences[span])
        (slopes,) = torch.autograd.grad(-passed.means(passed.logprobs).sum(), embedded.pop())
        places = [first_user_token(inside, each) for each in controls[span]]
        found[span] = inside.finite(slopes[range(len(places)), places]).tolist()
    return found


def likeness(vectors: Floats) -> Floats:
    """Cosines, less what all phrases share, which would make every two alike."""
    directions = unit(vectors - vectors.mean(0))
    found: Floats = directions @ directions.T
    return found
