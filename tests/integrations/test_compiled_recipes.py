"""The manual's recipes for a compiled step compile as it says, and no sample's output changes."""

import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import torch
from torch.testing import assert_close
from torch_geometric.data import HeteroData
from torch_geometric.nn import HeteroConv, SAGEConv, global_add_pool

import anybatch as ab
from tests.support import ROOT


def recipe(page, heading):
    """Run the code under a heading of the manual, and return the names that it defines."""
    text, names = (ROOT / "docs" / page).read_text(), {"ab": ab, "np": np}
    exec(re.search(rf"# {heading}\n.*?```python\n(.*?)```", text, re.DOTALL)[1], names)
    return SimpleNamespace(**names)


def compile_counting(function, **options):
    """Return the compiled function, and a list that grows with each compilation."""
    compiled = []

    def counting(graph, inputs):
        compiled.append(graph)
        return graph

    return torch.compile(function, backend=counting, fullgraph=True, **options), compiled


def test_pyg():
    page = recipe("nested.md", "PyG")
    model, compiled = compile_counting(page.model)
    for ids, batch in zip(page.sampler, page.loader, strict=True):
        graphs = [page.dataset[i] for i in ids]
        alone = [page.gnn(graph["x"], graph["edge_index"]).sum(0) for graph in graphs]
        assert_close(model(batch)[batch["real"]], torch.stack(alone))
    assert len(compiled) == 1


def test_several_types_of_node():
    page = recipe("nested.md", "Several types of node")
    graphs = [
        HeteroData(
            {
                "author": {"x": torch.randn(authors, 4)},
                "paper": {"x": torch.randn(papers, 8)},
                page.writes: {"edge_index": torch.randn(authors, papers).gt(0).nonzero().T},
                page.names: {"edge_index": torch.randn(papers, authors).gt(0).nonzero().T},
            }
        )
        for authors, papers in [(2, 3), (1, 5), (4, 0), (3, 3), (5, 2)]
    ]
    conv = HeteroConv({page.writes: SAGEConv((4, 8), 16), page.names: SAGEConv((8, 4), 16)})

    def step(x_dict, edge_index_dict, index):
        return global_add_pool(conv(x_dict, edge_index_dict)["paper"], index, size=4)

    model, compiled = compile_counting(step)
    for group in (graphs[:3], graphs[3:]):
        batch = page.collate(group)
        outputs = model(batch.x_dict, batch.edge_index_dict, batch["paper"].batch)
        alone = [conv(graph.x_dict, graph.edge_index_dict)["paper"].sum(0) for graph in group]
        assert_close(outputs[: len(group)], torch.stack(alone))
    assert len(compiled) == 1


def test_jraph():
    page, rng, traces = recipe("nested.md", "jraph"), np.random.default_rng(0), []
    graphs = [
        jraph.GraphsTuple(
            nodes=rng.random((n, 4)),
            edges=rng.random((e, 4)),
            globals=None,
            senders=rng.integers(n, size=e),
            receivers=rng.integers(n, size=e),
            n_node=np.array([n]),
            n_edge=np.array([e]),
        )
        for n, e in [(2, 1), (7, 30), (3, 0)] * 4
    ]
    network = jraph.GraphNetwork(
        update_edge_fn=lambda edges, senders, receivers, _: jnp.tanh(edges + senders - receivers),
        update_node_fn=lambda nodes, sent, received, _: jax.nn.sigmoid(nodes + received),
        update_global_fn=lambda nodes, edges, _: nodes + edges,
    )

    @jax.jit
    def model(batch):
        traces.append(batch)
        return network(batch["graph"]).globals

    sizes = [(len(graph.nodes), len(graph.edges)) for graph in graphs]
    for ids in ab.BudgetSampler(sizes, (15, 64), cost="sum", max_samples=4):
        batch = page.collate({"graph": graphs[i]} for i in ids)
        alone = [jax.jit(network)(graphs[i]).globals[0] for i in ids]
        np.testing.assert_allclose(model(batch)[batch["real"]], alone, rtol=1e-5)
    assert len(traces) == 1


def test_robot_episodes():
    page, traces = recipe("recipes.md", "Robot episodes with an optional camera"), []

    @jax.jit
    def model(state, state_mask=True, wrist=None, wrist_mask=True):  # takes a batch or one episode
        traces.append(state.shape)
        value = jnp.cos(state).mean(-1).sum(-1, where=state_mask)
        if wrist is not None:
            value += jnp.cos(wrist / 255).mean((-3, -2, -1)).sum(-1, where=wrist_mask)
        return value

    values = np.concatenate([model(**page.collate(page.episodes[i : i + 2])) for i in (0, 2, 4)])
    assert len(traces) == 1
    np.testing.assert_allclose(values[:5], [model(**one) for one in page.episodes], rtol=1e-5)


def test_text_with_images():
    page = recipe("recipes.md", "Text with zero to three images")
    embed, encode = torch.nn.Embedding(100, 16), torch.nn.Linear(48, 16)

    def step(tokens, tokens_mask, images, images_index):
        seen = torch.zeros(4, 16).index_add(0, images_index, encode(images.flatten(1)))[:-1]
        return (embed(tokens) * tokens_mask[..., None]).sum(1) + seen

    model, compiled = compile_counting(step, dynamic=False)
    outputs = torch.cat([model(**page.collate(page.samples[i : i + 3])) for i in (0, 3, 6)])
    assert len(compiled) == 2
    for output, sample in zip(outputs[:8], page.samples, strict=True):
        seen = sum(encode(image.flatten()) for image in sample["images"])
        assert_close(output, embed(sample["tokens"]).sum(0) + seen)
