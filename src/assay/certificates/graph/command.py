"""`certify graph`, as a Python function."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from assay.certificates.graph.settings import Requirement, Training
from assay.core.errors import InputError, require_extra
from assay.core.options import without_none
from assay.core.progress import Progress, teller
from assay.core.report import Report
from assay.data.graph_files import GraphReading
from assay.data.numbers import DecimalMark


def certify_graph(
    data: str | Path | Iterable[Any],
    *,
    model: object = None,
    explainer: object = None,
    changes: int | None = None,
    keep: int | None = None,
    load: str | Path | None = None,
    subgraphs: int | None = None,
    filler: float | None = None,
    share: float | None = None,
    size: int | None = None,
    weights: str | Path | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    held_out: float | None = None,
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    device: str = "auto",
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> Report:
    """Prove how many changed edges a graph's label and its explanation survive (XGNNCert).

    The classifier is trained on graphs and their subgraphs, which then vote. The findings are
    `label`, `explanation` and, for labelled graphs, `accuracy`, all on held-out graphs.

    Args:
        data: A folder of graphs, or PyTorch Geometric `Data` objects.
        model: A module, which is copied; or a factory or its `FILE.py:NAME`, which may take
            `features`, `edge_features` and `classes`. Default: a small GIN.
        explainer: An `Explainer` of PyTorch Geometric or its algorithm, a factory of either, its
            `FILE.py:NAME`, or `gradient` (the default), `pg` or `gnn`.
        changes: Give a verdict: does every graph survive this many?
        keep: The explanation's edges that must stay. Default: half. With 0, only the label counts.
        load: A saved voting model. Nothing is trained, and every graph is certified.
        subgraphs: The voters. Default: 70.
        filler: The share of the other groups whose node pairs fill a subgraph. Default: 0.3.
        share: The share of a subgraph's edges that get its vote. Default: 0.3.
        size: The edges in an explanation. Default: 6.
        weights: A safetensors file of the model's weights, to start from.
        epochs: Default: 60. With 0, the model votes as it is.
        learning_rate: Adam's, at the start. Default: 0.005.
        batch_size: Graphs in a step of training. Default: 16.
        held_out: The share of graphs to certify, where no `split` says which. Default: 0.2.
        seed: Draws the held-out graphs, the groups and the weights. Default: 0.
        columns: The column for a role, such as `{"source": "Atom 1"}`.
        ignore: Columns of nodes or edges that are no features.
        encoding: The tables' text encoding, where it is not Unicode.
        decimal: Their decimal mark, where it is ambiguous.
        device: Where to run the model.
        out: A folder for the voting model, each graph's certificates and the report.
        progress: Called with one `Finding` as training and certifying go on.

    Raises:
        InputError: Something given cannot be used.
        RunError: The model gave numbers that are not finite.
    """
    given = without_none(
        subgraphs=subgraphs,
        filler=filler,
        share=share,
        size=size,
        weights=weights,
        epochs=epochs,
        learning_rate=learning_rate,
        batch_size=batch_size,
        held_out=held_out,
        seed=seed,
    )
    if load is not None and given:
        flag = next(iter(given)).replace("_", "-")
        raise InputError(f"--{flag} is for making a voting model. Leave it or --load out.")
    training = Training.parse(given, "The arguments")
    required = Requirement.parse({"changes": changes, "keep": keep}, "The arguments")
    require_extra("graphs", "Certifying graphs", "torch", "torch_geometric")
    from assay.certificates.graph.run import run

    tell = teller(progress)

    return run(
        data,
        GraphReading(columns or {}, ignore, encoding, decimal),
        model,
        explainer,
        training,
        required,
        load=None if load is None else Path(load),
        device=device,
        folder=None if out is None else Path(out),
        tell=tell,
    )
