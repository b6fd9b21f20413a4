"""Find out whether a loaded model can take the fast path, by comparing it with the plain one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from assay.models.local.fast.attention import Unsupported
from assay.models.local.fast.engine import Engine
from assay.models.local.fast.rows import Rows
from assay.models.local.fast.tree import Tree
from assay.models.local.memory import Limits, is_out_of_memory
from assay.models.local.own_attention import reproduces, unusual_layers
from assay.models.local.prompting import Ids

TRIAL_TEXT = "One day the old man went down to the river, and he sat there until it was dark."
_PREFIX, _BRANCH, _WINDOW = 7, 3, 4


def try_engine(module: Any, plain: Any, ids: Ids, common_blocks: int, *, exact: bool) -> int:
    """Return the bytes of keys and values that a token takes, or raise `Unsupported`.

    Two sequences share a prefix and are decoded a step further. `plain` is the module as its
    adapter wraps it. Real windows are too long to try, so both paths get a short one.
    """
    config = module.config.get_text_config()
    if others := unusual_layers(config):
        raise Unsupported(f"it has layers of the kind {min(others)}")
    ids = (ids * (_PREFIX + 2 * _BRANCH))[: _PREFIX + 2 * _BRANCH]
    sequences = [ids[: _PREFIX + _BRANCH], ids[:_PREFIX] + ids[_PREFIX + _BRANCH :]]
    engine = Engine(module, Tree(2, common_blocks), "first", Limits(64, 2, 2, 64, 64))
    with _short_window(config):
        batch = torch.tensor(sequences, device=module.device)
        expected = plain(input_ids=batch, use_cache=False).logits[:, -2:].float()
        try:
            found = [_fast_logits(engine, sequences)]
            if common_blocks:
                found.append(_fast_logits(replace(engine, owner="second"), sequences))
        except Exception as error:
            if isinstance(error, Unsupported) or is_out_of_memory(error):
                raise
            raise Unsupported("its layers do not use the attention of transformers") from error
    if len({number for number, _ in engine.tree.layers("first")}) < config.num_hidden_layers:
        raise Unsupported("some of its layers do not use the attention of transformers")
    if not all(reproduces(each, expected, exact=exact) for each in found):
        raise Unsupported("the fast path did not reproduce a plain forward pass")
    return engine.tree.bytes_a_token("first")


def _fast_logits(engine: Engine, sequences: list[Ids]) -> Tensor:
    ends = engine.tree.plant(sequence[:-1] for sequence in sequences)
    ((_, before),) = engine.logits(ends, keep=True)
    rows = Rows(engine, len(ends), engine.tree.extend(engine.tree.root, sequences[0][:_PREFIX]))
    for end in ends:
        rows.add(end)
    return torch.stack([before, rows.step([each[-1] for each in sequences])], 1).float()


@contextmanager
def _short_window(config: Any) -> Iterator[None]:
    if window := getattr(config, "sliding_window", None):
        config.sliding_window = _WINDOW
    try:
        yield
    finally:
        if window:
            config.sliding_window = window
