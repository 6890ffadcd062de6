"""128 molecule-sized graphs with node and edge features, beside PyG's and jraph's own batching."""

from collections.abc import Callable, Iterator
from typing import Any

import jraph
import numpy as np
import torch
from torch_geometric.data import Batch, Data

import anybatch as ab
from benchmarks.timing import race
from benchmarks.workloads import OURS

GRAPHS, NODES, EDGES = 128, 4096, 8192

# Our call, theirs, and a function that asserts that their results agree.
Contenders = tuple[Callable[[], Any], Callable[[], Any], Callable[[Any, Any], None]]


def molecules() -> Iterator[tuple[Any, Any, Any, Any]]:
    """Yield each graph's node features, edge features, edge list and label."""
    rng = np.random.default_rng(0)
    for atoms in rng.integers(9, 44, GRAPHS):
        bonds = rng.integers(atoms, size=(2, atoms + 2))
        edges = np.concatenate([bonds, bonds[::-1]], axis=1)
        yield (
            rng.random((atoms, 9), "float32"),
            rng.random((edges.shape[1], 3), "float32"),
            edges,
            rng.random((1, 1), "float32"),
        )


def against_pyg() -> Contenders:
    """Both start from `Data` objects, so our time includes turning them into dicts."""
    tensors = (map(torch.tensor, molecule) for molecule in molecules())
    graphs = [Data(x=x, edge_attr=attr, edge_index=edges, y=y) for x, attr, edges, y in tensors]
    rules = {
        "x": ab.Concat(index="batch", offsets="ptr"),
        "edge_index": ab.Concat(axis=1, shift="x"),
        "*": ab.Concat(),
    }
    collate = ab.Batcher(to="torch", rules=rules)

    def check(made: Any, expected: Any) -> None:
        torch.testing.assert_close(made, expected.to_dict(), rtol=0, atol=0)

    return lambda: collate(map(Data.to_dict, graphs)), lambda: Batch.from_data_list(graphs), check


def against_jraph() -> Contenders:
    """Both go from NumPy to NumPy, which is jraph's fastest way."""
    graphs = [
        jraph.GraphsTuple(x, attr, edges[1], edges[0], y, np.array([len(x)]), np.array([len(attr)]))
        for x, attr, edges, y in molecules()
    ]
    rules = {
        "nodes": ab.Concat(size=NODES),
        "edges": ab.Concat(size=EDGES),
        "senders": ab.Concat(size=EDGES, shift="nodes"),
        "receivers": ab.Concat(size=EDGES, shift="nodes"),
        "*": ab.Concat(size=GRAPHS + 1),
    }
    collate = ab.Batcher(rules=rules)

    def theirs() -> Any:
        return jraph.pad_with_graphs(jraph.batch_np(graphs), NODES, EDGES, GRAPHS + 1)

    def check(made: Any, expected: Any) -> None:
        # jraph counts the filler in the spare row, where we count nothing.
        expected.n_node[GRAPHS] = expected.n_edge[GRAPHS] = 0
        for pair in zip(made, expected, strict=True):
            np.testing.assert_array_equal(*pair, strict=True)

    return lambda: collate(graphs), theirs, check


def report() -> Iterator[tuple[str, str, str]]:
    """Yield rows of what was measured, the figure and its target."""
    for peer, contenders, target in (
        ("PyG's Batch.from_data_list", against_pyg, 5),
        ("jraph's batch_np and pad_with_graphs", against_jraph, 3),
    ):
        ours, theirs, check = contenders()
        check(ours(), theirs())
        times = race({OURS: ours, peer: theirs})
        figure = f"{times[peer].median / times[OURS].median:.1f}x ({times[OURS]})"
        yield f"{GRAPHS} graphs: speed against {peer}", figure, f"at least {target}x"
