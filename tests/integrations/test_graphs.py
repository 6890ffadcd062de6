"""Batches of generated graphs, empty ones among them, against PyG's and jraph's own."""

import jax
import jraph
import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data, HeteroData

import anybatch as ab
from tests.support import assert_same, check

counts = st.integers(0, 5)
WRITES, CITES = ("author", "writes", "paper"), ("paper", "cites", "paper")
PYG = {
    "x": ab.Concat(index="batch", offsets="ptr"),
    "edge_index": ab.Concat(axis=1, shift="x"),
    "*": ab.Concat(),
}


def batches_of(*sizes):
    return st.lists(st.tuples(*sizes), min_size=1, max_size=6)


def edges_between(rng, sources, targets, count):
    """Random edges as `(2, count)`, or none if there are no nodes at one end."""
    if not (sources and targets):
        return np.zeros((2, 0), "int64")
    return rng.integers([[sources], [targets]], size=(2, count))


def arrays_of(sizes):
    """Yield each graph's node features, edge list, edge features and label."""
    rng = np.random.default_rng(0)
    for nodes, count in sizes:
        edges = edges_between(rng, nodes, nodes, count)
        shapes = (nodes, 3), (edges.shape[1], 2), (1, 2)
        x, edge_attr, y = (rng.random(shape, "float32") for shape in shapes)
        yield x, edges, edge_attr, y


def pyg_graphs(sizes):
    return [Data(*map(torch.tensor, arrays)) for arrays in arrays_of(sizes)]


@given(batches_of(counts, counts))
@example([(0, 0), (0, 0)])
def test_a_batch_equals_pygs(to, sizes):
    graphs = pyg_graphs(sizes)
    made = ab.batch(map(Data.to_dict, graphs), to=to, rules=PYG)
    expected = Batch.from_data_list(graphs).to_dict()
    assert set(made) == set(expected)
    for key, array in expected.items():
        check(made[key], array.numpy(), to)


@given(batches_of(counts, counts))
def test_graphs_with_only_a_count_of_nodes_get_pygs_edges(sizes):
    graphs = [Data(edge_index=g.edge_index, num_nodes=len(g.x)) for g in pyg_graphs(sizes)]
    rules = {"edge_index": ab.Concat(axis=1, shift="num_nodes")}
    made = ab.batch(map(Data.to_dict, graphs), rules=rules)
    assert_same(made["edge_index"], Batch.from_data_list(graphs).edge_index)


@given(batches_of(counts, counts, counts, counts))
@example([(0, 0, 0, 0)])
def test_a_heterogeneous_batch_equals_pygs(sizes):
    rng, graphs = np.random.default_rng(0), []
    for authors, papers, writes, cites in sizes:
        graph = HeteroData()
        graph["author"].x = torch.tensor(rng.random((authors, 2)))
        graph["paper"].x = torch.tensor(rng.random((papers, 3)))
        graph[WRITES].edge_index = torch.tensor(edges_between(rng, authors, papers, writes))
        graph[CITES].edge_index = torch.tensor(edges_between(rng, papers, papers, cites))
        graphs.append(graph)
    rules = {
        "*.x": PYG["x"],
        f"{WRITES}.edge_index": ab.Concat(axis=1, shift=("author.x", "paper.x")),
        f"{CITES}.edge_index": ab.Concat(axis=1, shift="paper.x"),
    }
    made = ab.batch(map(HeteroData.to_dict, graphs), rules=rules)
    assert_same(made, Batch.from_data_list(graphs).to_dict())


def test_a_data_object_is_refused_until_it_is_registered():
    graphs = pyg_graphs([(2, 3), (0, 0), (3, 1)])
    for missing in ("error", "fill"):
        with pytest.raises(ab.StructureError, match=r"(?s)class Data,.*register\(Data, flatten"):
            ab.batch(graphs, rules=PYG, missing=missing)

    ab.register(Data, lambda data: {"batch": None, "ptr": None} | data.to_dict(), Data.from_dict)
    made, layout = ab.batch(graphs, rules=PYG, return_layout=True)
    assert type(made) is Data
    assert_same(made.to_dict(), Batch.from_data_list(graphs).to_dict())
    assert_same([g.to_dict() for g in ab.unbatch(made, layout)], [g.to_dict() for g in graphs])


def jraph_graphs(sizes):
    return [
        jraph.GraphsTuple(
            nodes={"x": x, "total": x.sum(1)},
            edges=attr,
            senders=edges[0],
            receivers=edges[1],
            globals=y,
            n_node=np.array([len(x)]),
            n_edge=np.array([len(attr)]),
        )
        for x, edges, attr, y in arrays_of(sizes)
    ]


def jraph_rules(nodes=None, edges=None, rows=None):
    return {
        "nodes": ab.Concat(size=nodes),
        "edges": ab.Concat(size=edges),
        "senders": ab.Concat(size=edges, shift="nodes"),
        "receivers": ab.Concat(size=edges, shift="nodes"),
        "*": ab.Concat(size=rows),
    }


def check_graphs(made, expected, to):
    assert jax.tree.structure(made) == jax.tree.structure(expected)
    jax.tree.map(lambda ours, theirs: check(ours, theirs, to), made, expected)


@given(batches_of(counts, counts))
@example([(0, 0), (0, 0)])
def test_a_batch_equals_jraphs(to, sizes):
    graphs = jraph_graphs(sizes)
    check_graphs(ab.batch(graphs, to=to, rules=jraph_rules()), jraph.batch_np(graphs), to)


@given(batches_of(counts, counts), st.tuples(st.integers(1, 3), counts, st.integers(1, 3)))
@example([(0, 0)], (1, 0, 1))
def test_a_batch_of_a_static_size_equals_jraphs_but_counts_no_filler(to, sizes, spare):
    graphs = jraph_graphs(sizes)
    joined = jraph.batch_np(graphs)
    static = np.add([joined.n_node.sum(), joined.n_edge.sum(), len(graphs)], spare).tolist()
    expected = jraph.pad_with_graphs(joined, *static)
    expected.n_node[len(graphs)] = expected.n_edge[len(graphs)] = 0
    check_graphs(ab.batch(graphs, to=to, rules=jraph_rules(*static)), expected, to)


def test_features_in_a_dict_have_room_for_jraphs_mask_of_nodes():
    graphs = jraph_graphs([(2, 3), (0, 0), (3, 1)])
    rules = jraph_rules(8, 8, 4) | {"nodes.x": ab.Concat(size=8, mask="real")}
    padded = jraph.pad_with_graphs(jraph.batch_np(graphs), 8, 8, 4)
    assert_same(ab.batch(graphs, rules=rules).nodes["real"], jraph.get_node_padding_mask(padded))
