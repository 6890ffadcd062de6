"""Molecule-sized graphs with node and edge features, beside PyG's and jraph's own batching."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator

import anybatch as ab
from benchmarks.batches import assert_equal
from benchmarks.ring import Call, Ring, in_turn
from benchmarks.workload import Peer, Workload

GRAPHS, NODES, EDGES = 128, 4096, 8192


def _molecule(rng: Generator) -> tuple[Any, Any, Any, Any]:
    """Return a graph's node features, edge features, edge list and label."""
    atoms = rng.integers(9, 44)
    bonds = rng.integers(atoms, size=(2, atoms + 2))
    edges = np.concatenate([bonds, bonds[::-1]], axis=1)
    return (
        rng.random((atoms, 9), "float32"),
        rng.random((edges.shape[1], 3), "float32"),
        edges,
        rng.random((1, 1), "float32"),
    )


def _pyg_graph(rng: Generator, index: int) -> Any:
    from torch_geometric.data import Data

    x, attr, edges, y = map(torch.tensor, _molecule(rng))
    return Data(x=x, edge_attr=attr, edge_index=edges, y=y)


def _ours_for_pyg(ring: Ring) -> Call:
    """Both start from `Data` objects, so our time includes turning them into dicts."""
    rules = {
        "x": ab.Concat(index="batch", offsets="ptr"),
        "edge_index": ab.Concat(axis=1, shift="x"),
        "*": ab.Concat(),
    }
    collate = ab.Batcher(to="torch", rules=rules)
    return in_turn(lambda graphs: collate([graph.to_dict() for graph in graphs]), ring)


def _pyg(ring: Ring) -> Call:
    from torch_geometric.data import Batch

    return in_turn(Batch.from_data_list, ring)


def _pyg_by_hand(ring: Ring) -> Call:
    def collate(graphs: list[Any]) -> Any:
        dicts = [graph.to_dict() for graph in graphs]
        batch = {key: torch.cat([one[key] for one in dicts]) for key in ("x", "edge_attr", "y")}
        nodes = np.array([one["x"].shape[0] for one in dicts])
        edges = [one["edge_index"] for one in dicts]
        offsets = np.concatenate([[0], nodes.cumsum()])
        shifts = offsets[:-1].repeat([pairs.shape[1] for pairs in edges])
        return batch | {
            "edge_index": torch.cat(edges, dim=1) + torch.from_numpy(shifts),
            "batch": torch.from_numpy(np.arange(len(nodes)).repeat(nodes)),
            "ptr": torch.from_numpy(offsets),
        }

    return in_turn(collate, ring)


def _jraph_graph(rng: Generator, index: int) -> Any:
    from jraph import GraphsTuple

    x, attr, edges, y = _molecule(rng)
    return GraphsTuple(x, attr, edges[1], edges[0], y, np.array([len(x)]), np.array([len(attr)]))


def _ours_for_jraph(ring: Ring) -> Call:
    rules = {
        "nodes": ab.Concat(size=NODES),
        "edges": ab.Concat(size=EDGES),
        "senders": ab.Concat(size=EDGES, shift="nodes"),
        "receivers": ab.Concat(size=EDGES, shift="nodes"),
        "*": ab.Concat(size=GRAPHS + 1),
    }
    return in_turn(ab.Batcher(to="numpy", rules=rules), ring)


def _jraph(ring: Ring) -> Call:
    """Both go from NumPy to NumPy, which is jraph's fastest way."""
    from jraph import batch_np, pad_with_graphs

    return in_turn(lambda graphs: pad_with_graphs(batch_np(graphs), NODES, EDGES, GRAPHS + 1), ring)


def _check_jraph(ours: Any, theirs: Any) -> None:
    # jraph counts the filler in the first spare row, where we count nothing.
    spare = np.flatnonzero(theirs.n_node)[-1]
    theirs.n_node[spare] = theirs.n_edge[spare] = 0
    assert_equal(ours, theirs)


PYG = Workload(
    "graphs for PyG",
    _pyg_graph,
    GRAPHS,
    [Peer("Batch.from_data_list", _pyg)],
    [_pyg_by_hand],
    ours=_ours_for_pyg,
)
JRAPH = Workload(
    "graphs for jraph",
    _jraph_graph,
    GRAPHS,
    [Peer("batch_np + pad_with_graphs", _jraph)],
    ours=_ours_for_jraph,
    check=_check_jraph,
)
