"""Find a transformer's blocks, heads and linear layers, and read or edit their outputs."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from assay.core.errors import InputError, suggest

BEFORE_THE_DECODER = re.compile("vision|visual|connector|projector")
"""Finds the names of the layers that turn an image into tokens."""
_ATTENTION_OUTPUTS = ("o_proj", "out_proj", "c_proj", "dense", "out_lin", "o", "wo")
_FEED_FORWARD_OUTPUTS = ("down_proj", "fc2", "mlp.c_proj", "dense_4h_to_h", "w2")
_SEPARATE = {
    "query": ("q_proj", "query", "q", "q_lin", "wq"),
    "key": ("k_proj", "key", "k", "k_lin", "wk"),
    "value": ("v_proj", "value", "v", "v_lin", "wv"),
}
_ONE_AFTER_ANOTHER = ("c_attn", "qkv_proj", "Wqkv")
_HEAD_BY_HEAD = "query_key_value"
_HEAD_SIZES = ("head_dim", "head_size", "attention_head_size", "key_value_proj_dim")


@dataclass(frozen=True)
class Projection:
    """Where an attention layer's queries, keys or values come from."""

    name: str
    """A linear layer, with any adapter around it. A fused one serves all three."""
    rows: Tensor
    """Its outputs, with a line for each head."""


@dataclass(frozen=True)
class Heads:
    """One block's attention heads, which lie side by side in the input of `output`."""

    output: nn.Module
    count: int
    size: int


def _stacks(module: nn.Module) -> dict[str, nn.ModuleList]:
    """Lists of blocks: one, or an encoder's and then a decoder's."""
    found: dict[str, nn.ModuleList] = {}
    for name, child in module.named_modules():
        nested = any(name.startswith(f"{outer}.") for outer in found)
        if isinstance(child, nn.ModuleList) and not nested and linear_layers(child):
            found[name] = child
    return {name: stack for name, stack in found.items() if not BEFORE_THE_DECODER.search(name)}


def blocks(module: nn.Module) -> dict[str, nn.Module]:
    """The blocks by name, first to last. Of an encoder-decoder model, the decoder's."""
    stacks = _stacks(module)
    if not stacks:
        raise InputError(f"Cannot find the layers of a {type(module).__name__}. Use a transformer.")
    name = max(reversed(stacks), key=lambda each: ("decoder" in each, len(stacks[each])))
    return {f"{name}.{number}": block for number, block in enumerate(stacks[name])}


def block_number(name: str, names: Collection[str]) -> int | None:
    """Which of the blocks `names` holds the layer or parameter `name`."""
    return next((at for at, block in enumerate(names) if name.startswith(f"{block}.")), None)


def shape_of(layer: Any) -> tuple[int, int] | None:
    """A linear layer's outputs and inputs; `None` for any other module."""
    if type(layer).__name__ == "Conv1D":  # GPT-2's linear layer, which stores its transpose.
        return layer.nf, layer.nx
    return (layer.out_features, layer.in_features) if isinstance(layer, nn.Linear) else None


def weight_of(layer: Any) -> Tensor:
    """A linear layer's weight, as outputs by inputs."""
    weight: Tensor = layer.weight
    return weight if isinstance(layer, nn.Linear) else weight.T


def linear_layers(module: nn.Module) -> dict[str, nn.Module]:
    """Every linear layer, LoRA's factors included, but for the vocabulary's."""
    vocabulary = getattr(module, "get_output_embeddings", lambda: None)()
    inside = set() if vocabulary is None else set(vocabulary.modules())
    layers = module.named_modules()
    return {name: layer for name, layer in layers if shape_of(layer) and layer not in inside}


def block_layers(module: nn.Module, last: int | None = None) -> dict[str, nn.Module]:
    """The linear layers in all blocks, or in the `last` so many."""
    names = list(_stacks(module)) if last is None else list(blocks(module))[-last:]
    layers = linear_layers(module).items()
    return {name: layer for name, layer in layers if block_number(name, names) is not None}


def named_layer(module: nn.Module, name: str | None = None) -> tuple[str, nn.Module]:
    """The last linear layer in the blocks whose name ends in `name`, with any adapter around it.

    By default, the one that closes the last block's feed-forward part.
    """
    paths = [x.replace(".base_layer", "") for x in block_layers(module) if ".lora_" not in x]
    endings = [name] if name else _FEED_FORWARD_OUTPUTS
    found = [x for x in paths if any(f".{x}".endswith(f".{end}") for end in endings)]
    if name and not found:
        kinds = dict.fromkeys(path.rpartition(".")[2] for path in paths)
        raise InputError(f"The model has no linear layer named {name!r}. {suggest(name, kinds)}")
    path = (found or paths)[-1]
    return path, module.get_submodule(path)


def heads(module: Any) -> list[Heads]:
    """Each block's self-attention heads."""
    count = getattr(module.config.get_text_config(), "num_attention_heads", 0)
    found = []
    for name, block in blocks(module).items():
        outputs = (
            layer
            for path, layer in block.named_modules()
            if path.rpartition(".")[2] in _ATTENTION_OUTPUTS
            and any(word in path.lower() for word in ("attn", "attention"))
        )
        output = next(outputs, None)
        shape = shape_of(getattr(output, "base_layer", output))
        if output is None or shape is None or not count:
            raise InputError(f"Cannot find attention heads in {name}. Use a transformer.")
        found.append(Heads(output, count, shape[1] // count))
    return found


def projections(
    module: nn.Module, head_size: int | None = None
) -> dict[str, dict[str, Projection]]:
    """By each attention layer's name, its `query`, `key` and `value`, where they can be found."""
    found = {}
    for name, layer in module.named_modules():
        widths = {
            own: shape[0]
            for own, child in layer.named_children()
            if (shape := shape_of(getattr(child, "base_layer", child)))
        }
        sizes = (head_size, *(getattr(layer, each, None) for each in _HEAD_SIZES))
        size = next((each for each in sizes if isinstance(each, int)), None)
        if size and (rows := _attention_rows(layer, widths, size)):
            found[name] = {
                role: Projection(f"{name}.{own}".lstrip("."), lines)
                for role, (own, lines) in rows.items()
            }
    return found


def _attention_rows(
    layer: nn.Module, widths: Mapping[str, int], size: int
) -> dict[str, tuple[str, Tensor]]:
    lines = {
        x: torch.arange(n, device="cpu").view(-1, size) for x, n in widths.items() if not n % size
    }
    own = {role: x for role, names in _SEPARATE.items() for x in names if x in lines}
    if len(own) == len(_SEPARATE):
        return {role: (x, lines[x]) for role, x in own.items()}
    groups = getattr(layer, "num_key_value_groups", 1)
    for name in lines.keys() & {*_ONE_AFTER_ANOTHER, _HEAD_BY_HEAD}:
        keys, rest = divmod(len(lines[name]), groups + 2)
        shared = getattr(layer, "multi_query", False) or getattr(layer, "is_cross_attention", False)
        if rest or shared or (name == _HEAD_BY_HEAD and hasattr(layer, "num_kv_heads")):
            continue
        if name == _HEAD_BY_HEAD:
            parts = lines[name].view(-1, 3, size).unbind(1)
        else:
            parts = lines[name].split([groups * keys, keys, keys])
        return {role: (name, part) for role, part in zip(_SEPARATE, parts, strict=True)}
    return {}


def block_projections(
    module: nn.Module, purpose: str, head_size: int | None = None
) -> dict[str, dict[str, Projection]]:
    """As `projections`, for the attention in the blocks of a model's decoder."""
    names = list(blocks(module))
    found = {
        x: y
        for x, y in projections(module, head_size).items()
        if block_number(x, names) is not None
    }
    if not found:
        raise InputError(
            f"{purpose} needs the query, key and value layers, and cannot find them in a "
            f"{type(module).__name__}. Use a transformer with ordinary attention."
        )
    return found


@contextmanager
def recording(layers: Mapping[str, nn.Module]) -> Iterator[dict[str, Tensor]]:
    """Each layer's latest output, by name."""
    outputs: dict[str, Tensor] = {}

    def keeper(name: str) -> Callable[..., None]:
        def keep(_: Any, __: Any, output: Any) -> None:
            outputs[name] = states_in(output)

        return keep

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(keeper(name)))
        yield outputs


@contextmanager
def replacing(layer: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Call `forward` in place of the layer's own."""
    own = vars(layer).get("forward")
    vars(layer)["forward"] = forward
    try:
        yield
    finally:
        del vars(layer)["forward"]
        if own is not None:
            vars(layer)["forward"] = own


@contextmanager
def editing_output(layer: nn.Module, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """What `edit` makes of the layer's output takes its place."""

    def apply(_: Any, __: Any, output: Any) -> Any:
        return (edit(output[0]), *output[1:]) if isinstance(output, tuple) else edit(output)

    with layer.register_forward_hook(apply):
        yield


class _Reached(BaseException):
    """Ends a pass early. No library's handler of errors may catch it."""


def output_of(layer: nn.Module, run: Callable[[], object]) -> Any:
    """Call `run` as far as the layer, and give all that the layer returns."""

    def stop(_: Any, __: Any, output: Any) -> None:
        raise _Reached(output)

    try:
        with layer.register_forward_hook(stop):
            run()
    except _Reached as reached:
        return reached.args[0]
    raise InputError(f"A pass never reaches the model's {type(layer).__name__}. Pick another.")


def states_in(output: Any) -> Tensor:
    """A block returns its states alone, or first among other things."""
    states: Tensor = output[0] if isinstance(output, tuple) else output
    return states


@contextmanager
def skipping(layers: Collection[nn.Module], output: Any) -> Iterator[None]:
    """The layers compute nothing, and return `output`."""
    with ExitStack() as skipped:
        for layer in layers:
            skipped.enter_context(replacing(layer, lambda *_, **__: output))
        yield


@contextmanager
def editing_heads(
    module: Any, edit: Callable[[int, Tensor], Tensor | None], known: Sequence[Heads] = ()
) -> Iterator[None]:
    """Call `edit(block, values)` with each block's head outputs, as batch, token, head, size.

    What it returns takes their place; `None` leaves them alone. Heads that are `known` need not be
    found again, which takes as long as a short pass through a block.
    """

    def editor(number: int, layout: Heads) -> Callable[..., Any]:
        def apply(_: Any, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
            edited = edit(number, torch.unflatten(arguments[0], -1, (layout.count, layout.size)))
            return None if edited is None else (edited.flatten(-2), *arguments[1:])

        return apply

    with ExitStack() as hooks:
        for number, layout in enumerate(known or heads(module)):
            hooks.enter_context(layout.output.register_forward_pre_hook(editor(number, layout)))
        yield
