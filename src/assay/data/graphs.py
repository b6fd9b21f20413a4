"""Undirected graphs, from a folder in the TU format or of plain tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from assay.core.errors import InputError
from assay.core.files import user_path
from assay.data.graph_features import Features
from assay.data.graph_files import GraphReading, Listing, read_tables, read_tu
from assay.data.table import cell_text


@dataclass(frozen=True)
class Graph:
    """Nodes are numbered from 0, in the order of their file."""

    name: str
    nodes: NDArray[np.float32]
    """A row of features for each node."""
    pairs: NDArray[np.int64]
    """Each edge once, as (lower node, higher node), in sorted order."""
    edges: NDArray[np.float32]
    """A row of features for each of `pairs`. It may have no columns."""
    label: str | None = None
    split: str | None = None
    node_names: Sequence[str] = ()
    node_facts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The nodes' columns as text, those that were kept out of the features included."""
    whole: tuple[bool, bool] = (False, False)
    """Whether the nodes' and the edges' features came as integers, as for an embedding."""

    def node_name(self, node: int) -> str:
        return self.node_names[node] if self.node_names else str(node)


@dataclass(frozen=True)
class Graphs:
    source: str
    graphs: list[Graph]
    features: Features | None = None
    """`None` where the graphs came as numbers."""
    notes: list[str] = field(default_factory=list)


def undirected(
    ends: NDArray[np.int64], features: NDArray[np.float32], name: str
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Each edge once, however often and whichever way round it was listed."""
    pairs, first, same = np.unique(
        np.sort(ends, axis=1), axis=0, return_index=True, return_inverse=True
    )
    for row in np.flatnonzero((features != features[first][same.ravel()]).any(axis=1))[:1]:
        raise InputError(
            f"In graph {name}, the edge between nodes {ends[row, 0]} and {ends[row, 1]} (counted "
            "from 0) is listed with different features. Edges have no direction: list it once."
        )
    return pairs, features[first]


def read_graphs(
    source: str | Path, reading: GraphReading | None = None, features: Features | None = None
) -> Graphs:
    """Read a folder that holds `NAME_A.txt` and its fellows, or the tables `nodes` and `edges`.

    Nodes without any feature get a constant one, never their degree, which edges would change.

    Args:
        source: The folder.
        reading: The user's say. For node classification, `ignore` the nodes' `label` and
            `split`, and find them in `Graph.node_facts`.
        features: Those of a trained model. Default: what the columns suggest.
    """
    folder, reading = user_path(source), reading or GraphReading()
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. Give a folder in the TU format, or one with the tables "
            "nodes.csv and edges.csv. Edges alone don't say which nodes there are."
        )
    # PyTorch Geometric keeps the files that it downloads in `raw`.
    found = sorted(folder.glob("[!.]*_A.txt")) or sorted(folder.glob("raw/[!.]*_A.txt"))
    if len(found) > 1:
        raise InputError(f"{folder} holds {found[0].name} and {found[1].name}. Keep one a folder.")
    listing = read_tu(found[0], reading) if found else read_tables(folder, reading)
    if features is None:
        features = Features(nodes=listing.nodes.infer(), edges=listing.edges.infer())
    return Graphs(str(folder), _assemble(listing, features), features, listing.notes)


def _assemble(listing: Listing, features: Features) -> list[Graph]:
    nodes, edges = listing.nodes.encode(features.nodes), listing.edges.encode(features.edges)
    if not nodes.shape[1]:
        nodes = np.ones((len(nodes), 1), np.float32)
    owners = listing.owners[listing.ends]
    for row in np.flatnonzero(owners[:, 0] != owners[:, 1])[:1]:
        raise InputError(f"{listing.edges.where(row)} joins nodes of two graphs. Correct it.")
    own_number = np.empty(len(nodes), np.int64)
    graphs = []
    for position, (members, rows) in enumerate(
        zip(
            *(_groups(each, len(listing.names)) for each in (listing.owners, owners[:, 0])),
            strict=True,
        )
    ):
        name = listing.names[position]
        if not len(members):
            raise InputError(f"Graph {name} has no nodes. List its nodes, or remove it.")
        own_number[members] = np.arange(len(members))
        graphs.append(
            Graph(
                name,
                nodes[members],
                *undirected(own_number[listing.ends[rows]], edges[rows], name),
                label=listing.labels.get(name),
                split=listing.splits.get(name),
                node_names=[listing.node_names[row] for row in members],
                node_facts={
                    column: [cell_text(cells[row]).strip() for row in members]
                    for column, cells in listing.node_facts.items()
                },
            )
        )
    return graphs


def _groups(owners: NDArray[np.int64], count: int) -> list[NDArray[np.intp]]:
    """The rows of each owner, in their order."""
    ends = np.cumsum(np.bincount(owners, minlength=count))
    return np.split(np.argsort(owners, kind="stable"), ends[:-1])
