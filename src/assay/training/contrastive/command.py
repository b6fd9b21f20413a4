"""Private contrastive training of any PyTorch module, as a Python function."""

from collections.abc import Callable, Sequence
from random import Random, SystemRandom
from typing import TYPE_CHECKING, Any, Literal

from assay.core.errors import InputError, require_extra
from assay.core.progress import Progress
from assay.core.report import Report
from assay.training.contrastive.reporting import private_report, step_finding
from assay.training.contrastive.settings import Privacy

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer


def train_contrastive(
    module: "nn.Module",
    first: "Sequence[Any] | Tensor",
    second: "Sequence[Any] | Tensor",
    *,
    rate: float,
    steps: int,
    delta: float,
    epsilon: float | None = None,
    noise: float | None = None,
    clipping: Literal["similarity", "batch"] = "similarity",
    clip: float = 1,
    temperature: float = 1,
    optimizer: "Optimizer | None" = None,
    embed: "Callable[[Any], Tensor] | None" = None,
    progress: Progress | None = None,
    generator: Random | None = None,
) -> Report:
    """Train `module` in place to embed the two sides of each pair alike, with differential privacy.

    A step costs one gradient for every two pairs that it draws, except for a lone `nn.Linear` on
    rows of features, which has a closed form. Dropout is off.

    Args:
        module: Its weights that have `requires_grad` are trained.
        first: One side of each pair: a tensor with a row for each, or a sequence.
        second: The other side.
        rate: The chance that a step draws a given pair.
        steps: The number of noisy updates.
        delta: The delta of the guarantee.
        epsilon: What the run may spend. The noise is set to match.
        noise: The noise multiplier, in place of `epsilon`.
        clipping: Clip each `similarity`'s gradient, or the whole `batch`'s.
        clip: The largest norm of such a gradient.
        temperature: Divides the cosines.
        optimizer: Over the module's weights. Its gradients are sums, not means. Default: Adam.
        embed: Makes a vector of one item, through the module. Default: the module itself, on a
            batch of one. It must keep no state, and use no seeded randomness.
        progress: Called after each step with one `Finding`.
        generator: For tests only. A seeded generator gives no privacy.

    Returns:
        A report whose finding `composition` has the epsilon that was spent.

    Raises:
        InputError: Something given cannot be used, or would void the guarantee.
        RunError: The weights overflowed.
    """
    require_extra("local", "Training", "torch")
    import torch

    from assay.training.contrastive.steps import PrivateSteps

    given = {"rate": rate, "steps": steps, "delta": delta, "epsilon": epsilon, "noise": noise}
    given_too = {"clipping": clipping, "clip": clip, "temperature": temperature}
    privacy = Privacy.parse({**given, **given_too}, "The arguments").settled()
    if len(first) != len(second):
        raise InputError(
            f"first has {len(first):,} items and second has {len(second):,}. Give one of each for "
            "every pair."
        )
    random = generator or SystemRandom()
    noisy = PrivateSteps(module, (first, second), embed, privacy, random)
    optimizer = optimizer or torch.optim.Adam(noisy.weights)
    stepped = [each for group in optimizer.param_groups for each in group["params"]]
    if not {id(each) for each in stepped if each.requires_grad} <= set(map(id, noisy.weights)):
        raise InputError("The optimizer has weights that the module lacks. Put them all in it.")
    for done in range(1, privacy.steps + 1):
        noisy.take(optimizer)
        if progress:
            progress([step_finding(done, privacy.steps)])
    return private_report(privacy, random, {"name": type(module).__name__})
