"""Molecule-sized graphs with node and edge features, beside PyG's and jraph's own batching."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator

import anybatch as ab
from benchmarks.batches import assert_equal
from benchmarks.ring import Call, Ring, in_turn
from benchmarks.workload import Peer, Workload, on_each

PYG_RULES = {
    "x": ab.Concat(index="batch", offsets="ptr"),
    "edge_index": ab.Concat(axis=1, shift="x"),
    "*": ab.Concat(),
}
# What jraph pads to: nodes, edges, and graphs with a spare one.
BATCH_SIZES, GROUP_SIZES = (4096, 8192, 129), (2048, 4608, 65)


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


def pyg_graph(rng: Generator, index: int) -> Any:
    from torch_geometric.data import Data

    x, attr, edges, y = map(torch.tensor, _molecule(rng))
    return Data(x=x, edge_attr=attr, edge_index=edges, y=y)


def _ours_for_pyg(ring: Ring) -> Call:
    """Both start from `Data` objects, so our time includes turning them into dicts."""
    collate = ab.Batcher(to="torch", rules=PYG_RULES)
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


def _jraph_batcher(nodes: int, edges: int, graphs: int) -> ab.Batcher:
    rules = {
        "nodes": ab.Concat(size=nodes),
        "edges": ab.Concat(size=edges),
        "senders": ab.Concat(size=edges, shift="nodes"),
        "receivers": ab.Concat(size=edges, shift="nodes"),
        "*": ab.Concat(size=graphs),
    }
    return ab.Batcher(to="numpy", rules=rules)


def _ours_for_jraph(ring: Ring) -> Call:
    return in_turn(_jraph_batcher(*BATCH_SIZES), ring)


def _jraph(ring: Ring) -> Call:
    """Both go from NumPy to NumPy, which is jraph's fastest way."""
    from jraph import batch_np, pad_with_graphs

    return in_turn(lambda graphs: pad_with_graphs(batch_np(graphs), *BATCH_SIZES), ring)


def _groups(rng: Generator, index: int) -> list[list[Any]]:
    return [[_jraph_graph(rng, n) for n in range(64)] for _ in range(4)]


def _ours_for_groups(ring: Ring) -> Call:
    return on_each(_jraph_batcher(*GROUP_SIZES).groups)(ring)


def _jraph_for_groups(ring: Ring) -> Call:
    from jraph import GraphsTuple, batch_np, pad_with_graphs

    def collate(groups: list[list[Any]]) -> Any:
        batches = [pad_with_graphs(batch_np(graphs), *GROUP_SIZES) for graphs in groups]
        return GraphsTuple(*map(np.stack, zip(*batches, strict=True)))

    return on_each(collate)(ring)


def _check_jraph(ours: Any, theirs: Any) -> None:
    # jraph counts the filler in the first spare row, where we count nothing.
    for nodes, edges in zip(*np.atleast_2d(theirs.n_node, theirs.n_edge), strict=True):
        spare = np.flatnonzero(nodes)[-1]
        nodes[spare] = edges[spare] = 0
    assert_equal(ours, theirs)


PYG = Workload(
    "graphs for PyG",
    pyg_graph,
    128,
    [Peer("Batch.from_data_list", _pyg)],
    [_pyg_by_hand],
    ours=_ours_for_pyg,
)
JRAPH = Workload(
    "graphs for jraph",
    _jraph_graph,
    128,
    [Peer("batch_np + pad_with_graphs", _jraph)],
    ours=_ours_for_jraph,
    check=_check_jraph,
)
GROUPS = Workload(
    "groups of graphs",
    _groups,
    1,
    [Peer("batch_np + pad_with_graphs + stack", _jraph_for_groups)],
    ours=_ours_for_groups,
    check=_check_jraph,
)
