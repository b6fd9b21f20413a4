"""From specs to models, through the loader that each one's prefix names."""

from collections.abc import Callable, Sequence
from functools import partial

from assay.core.errors import InputError, require_extra
from assay.core.files import user_path
from assay.core.registry import Registry
from assay.models.base import Model
from assay.models.spec import ModelSpec

Loader = Callable[[Sequence[ModelSpec]], Sequence[Model]]
"""Opens all of a run's models of one kind together, so that they can share."""

LOADERS: Registry[Loader] = Registry(
    "model",
    {
        "local": "assay.models.loading:open_local",
        "fitted": "assay.models.fitted_reward:open_fitted",
        "guarded": "assay.models.guarded.opening:open_guards",
        "gated": "assay.models.gated.opening:open_gates",
        "steered": "assay.models.steered.folder:open_steered",
        "screened": "assay.models.screened.folder:open_screens",
        "openai": "assay.models.endpoint:open_endpoints",
        "python": "assay.models.function:open_functions",
    },
)


def open_models(specs: Sequence[ModelSpec]) -> list[Model]:
    """Open models that will be compared. No weights are loaded and no server is contacted."""
    for spec in specs:
        if spec.kind in ("http", "https"):
            raise InputError("Name an endpoint as openai:MODEL@BASE_URL, not by its URL alone.")
    opened: dict[int, Model] = {}
    for kind in dict.fromkeys(spec.kind for spec in specs):
        positions = [at for at, spec in enumerate(specs) if spec.kind == kind]
        models = LOADERS.get(kind)([specs[at] for at in positions])
        opened.update(zip(positions, models, strict=True))
    return [opened[at] for at in range(len(specs))]


def opener_for(address: bool | str, replicas: int | None) -> Loader:
    """Like `open_models`, but with a Ray address the local models answer from its workers."""
    if not address:
        return open_models
    require_extra("ray", "--ray", "ray")
    from assay.models.cluster.model import open_on_ray

    return partial(open_on_ray, address=None if address is True else str(address), count=replicas)


def open_local(specs: Sequence[ModelSpec]) -> Sequence[Model]:
    """A Hugging Face name or folder, a PEFT adapter or a GGUF file, run on this machine."""
    for spec in specs:
        name = str(spec.model)
        if not name or (name.startswith((".", "/", "~")) and not user_path(name).exists()):
            raise InputError(f"There is no model at {name!r}. Check the path.")
    require_extra("local", f"The local model {specs[0].model}", "torch", "transformers", "peft")
    from assay.models.local.opening import open_checkpoints

    return open_checkpoints(specs)
