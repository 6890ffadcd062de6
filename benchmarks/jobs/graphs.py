"""Two rounds of message passing on molecule-sized graphs, beside PyG's batching."""

from typing import Any

import numpy as np
import torch
from torch import nn

import anybatch as ab
from benchmarks.graphs import PYG_RULES, pyg_graph
from benchmarks.jobs.expert import Ragged, gathering
from benchmarks.jobs.job import STOCK, Job, Side
from benchmarks.workload import HAND, OURS

WIDTH = 16


class GraphModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.nodes, self.edges = nn.Linear(9, WIDTH), nn.Linear(3, WIDTH)
        self.rounds = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, batch: Any) -> Any:
        senders, receivers = batch["edge_index"]
        state, edges = self.nodes(batch["x"]), self.edges(batch["edge_attr"])
        for layer in self.rounds:
            messages = state.index_select(0, senders) * edges
            state = layer(state.index_add(0, receivers, messages)).relu()
        # The spare row takes the nodes that are only padding.
        pooled = state.new_zeros(len(batch["y"]) + 1, WIDTH).index_add(0, batch["batch"], state)
        return nn.functional.mse_loss(self.head(pooled[:-1] / 26), batch["y"])


def _gathering(graphs: list[dict[str, Any]]) -> Side:
    x, attr, y = (
        torch.cat([one[key] for one in graphs]).numpy() for key in ("x", "edge_attr", "y")
    )
    pairs = torch.cat([one["edge_index"] for one in graphs], dim=1).numpy()
    nodes, edges = (
        Ragged(np.cumsum([0, *(len(one[key]) for one in graphs)])) for key in ("x", "edge_attr")
    )

    def gather(rows: Any) -> Any:
        node_places, offsets, node_counts = nodes.select(rows)
        edge_places, _, edge_counts = edges.select(rows)
        edge_index = pairs.take(edge_places, 1)
        edge_index += offsets[:-1].repeat(edge_counts)
        batch = {
            "x": x.take(node_places, 0),
            "edge_attr": attr.take(edge_places, 0),
            "edge_index": edge_index,
            "y": y.take(rows, 0),
            "batch": np.arange(len(rows)).repeat(node_counts),
            "ptr": offsets,
        }
        return {key: torch.from_numpy(array) for key, array in batch.items()}

    return gathering(len(graphs), gather)


def _sides(count: int) -> dict[str, Side]:
    from torch_geometric.data import Batch

    rng = np.random.default_rng(0)
    graphs = [pyg_graph(rng, index) for index in range(count)]
    dicts = [graph.to_dict() for graph in graphs]
    return {
        OURS: Side(ab.Table.from_samples(dicts), ab.Batcher(to="torch", rules=PYG_RULES)),
        STOCK: Side(graphs, Batch.from_data_list),  # a list is faster than an InMemoryDataset
        HAND: _gathering(dicts),
    }


def _resident(sides: dict[str, Side], device: str) -> Side:
    """Return the same data on a device. Only dense columns lie there, so the graphs are padded."""
    graphs = [graph.to_dict() for graph in sides[STOCK].dataset]
    size = 1 + max(len(graph["x"]) for graph in graphs)  # padding edges join the last node
    rules = {"x": ab.Pad(axes=0, size=size, mask="real"), "edge_index": ab.Pad(size - 1)}
    padded = ab.batch(graphs, pad=True, rules=rules)
    gather = ab.Batcher()

    def collate(rows: Any) -> Any:
        batch = gather(rows)
        numbers = torch.arange(len(rows), device=device)[:, None]
        return {
            "x": batch["x"].flatten(0, 1),
            "edge_attr": batch["edge_attr"].flatten(0, 1),
            "edge_index": (batch["edge_index"].transpose(0, 1) + size * numbers).flatten(1),
            "y": batch["y"].flatten(0, 1),
            "batch": torch.where(batch["real"], numbers, len(rows)).flatten(),
        }

    return Side(ab.Table({key: column.to(device) for key, column in padded.items()}), collate)


JOB = Job(
    "an epoch on small graphs", _sides, GraphModel, batch_size=256, steps=20, resident=_resident
)
