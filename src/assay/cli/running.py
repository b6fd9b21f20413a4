"""The flags and the steps that commands outside the gate share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import assay
from assay.cli import options as o
from assay.cli.console import conclude, guarded


def model_flags(
    precision: o.Precision = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    trust_remote_code: o.TrustRemoteCode = False,
    allow_pickle: o.AllowPickle = False,
    key_env: o.KeyEnv = None,
    concurrency: o.Concurrency = None,
    timeout: o.Timeout = None,
) -> None:
    """Declares how the models that a command consults are run."""


def local_flags(
    system: o.System = None,
    precision: o.Precision = None,
    template: o.Template = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    base: o.Base = None,
    trust_remote_code: o.TrustRemoteCode = False,
    allow_pickle: o.AllowPickle = False,
) -> None:
    """Declares how a model is run whose weights a command needs."""


def pixel_flags(
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    trust_remote_code: o.TrustRemoteCode = False,
    allow_pickle: o.AllowPickle = False,
) -> None:
    """Declares how an image classifier is run, where that must be in float32."""


def endpoint_flags(
    key_env: o.KeyEnv = None, concurrency: o.Concurrency = None, timeout: o.Timeout = None
) -> None:
    """Declares how endpoints are asked."""


def reading_flags(column: o.Column = None, encoding: o.Encoding = None) -> None:
    """Declares how tables are read."""


def report_flags(
    out: Annotated[Path | None, o.option(None, "A folder for the report.", metavar="DIR")] = None,
    as_json: o.Json = False,
    seed: Annotated[
        int | None, o.option(None, "Seeds splits and sampling. Default: 0.", metavar="N")
    ] = None,
) -> None:
    """Declares what a command that samples and reports takes."""


def run_named(name: str, flags: Mapping[str, Any]) -> None:
    """Run the library's function. `flags` are a command's locals, with its `shared` ones."""
    own = {x: each for x, each in flags.items() if x != "shared"}
    with guarded():
        run(getattr(assay, name), own | flags["shared"])


def run(command: Callable[..., "assay.Report"], flags: Mapping[str, Any]) -> None:
    from assay.cli.progress import progress_display

    with progress_display() as progress:
        report = command(**o.library_arguments(flags), progress=progress)
    conclude(report, flags["out"], as_json=flags["as_json"])
