"""Making many runs affordable, where all of them train only the top blocks of one model."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

from assay.models.local import passes
from assay.models.local.hooks import blocks, recording, replacing
from assay.training.learner import Learner


@contextmanager
def remembering_lower_blocks(trained):
    """All but the last `trained` blocks run once for each sequence."""
    known, replies = {}, passes.replies

    def remembered(module, sequences):
        lower, keys = list(blocks(module).values())[:-trained], [tuple(x.ids) for x in sequences]
        if not lower:
            return replies(module, sequences)
        if not all(key in known for key in keys):
            with recording({"last": lower[-1]}) as outputs:
                found = replies(module, sequences)
            known.update({key: x[: len(key)] for key, x in zip(keys, outputs["last"], strict=True)})
            return found

        def recalled(states, *_, **__):
            padded = torch.nn.utils.rnn.pad_sequence([known[key] for key in keys], True)
            return torch.nn.functional.pad(padded, (0, 0, 0, states.shape[1] - padded.shape[1])).to(
                states
            )

        with ExitStack() as skipping:
            for block in lower[:-1]:
                skipping.enter_context(replacing(block, lambda states, *_, **__: states))
            skipping.enter_context(replacing(lower[-1], recalled))
            return replies(module, sequences)

    with (
        patch.object(passes, "replies", remembered),
        patch.object(Learner, "shared_replies", Learner.replies),
    ):
        yield
