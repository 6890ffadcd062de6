"""The Ray Data adapter, on a real local Ray."""

import ipaddress
import pickle
import re
from contextlib import suppress
from fractions import Fraction

import jax
import numpy as np
import psutil
import pyarrow as pa
import pytest
import ray
import torch

from anybatch import BatchError, Concat, Drop, DTypeError, Keep, Pad, StructureError
from anybatch_adapters import ray as adapter
from anybatch_adapters.jax import JaxAdapter
from anybatch_adapters.ray import batcher
from anybatch_adapters.torch import TorchAdapter
from tests.support import ROOT, assert_same, check

pytestmark = pytest.mark.usefixtures("local_ray")

LENGTHS = [2, 2, 2, 2, 1, 3, 0, 2]  # the first batch of four happens to be dense
ROWS = [
    {
        "tokens": list(range(1, length + 1)),
        "points": np.full((length, 2), index, np.float32),
        "target": {"label": index, "tags": [index] * length},
    }
    for index, length in enumerate(LENGTHS)
]
RULES = {
    "tokens": Pad(-1, size=3, side="left", mask=True),
    "points": Pad(axes=0, size=3, lengths="count"),
    "target.tags": Pad(9, like="points"),
}


def expected(rows):
    """What `RULES` make of these rows."""
    fields = [
        {
            "tokens": [-1] * spare + row["tokens"],
            "tokens_mask": [False] * spare + [True] * (3 - spare),
            "points": np.pad(row["points"], ((0, spare), (0, 0))),
            "count": 3 - spare,
            "target.label": row["target"]["label"],
            "target.tags": row["target"]["tags"] + [9] * spare,
        }
        for row in rows
        for spare in [3 - len(row["tokens"])]
    ]
    return {key: np.array([one[key] for one in fields]) for key in fields[0]}


def dataset_of(rows, blocks=1):
    return ray.data.from_items(rows, override_num_blocks=blocks)


def iterate(dataset, to, **options):
    batches = dataset.iter_torch_batches if to == "torch" else dataset.iter_jax_batches
    return list(batches(batch_size=4, collate_fn=batcher(to=to, **options)))


@pytest.fixture(scope="module", autouse=True)
def in_order(local_ray):
    ray.data.DataContext.get_current().execution_options.preserve_order = True


@pytest.fixture(params=["torch", "jax"])
def to(request):
    return request.param


def test_batcher_is_the_only_public_name():
    assert adapter.__all__ == ["batcher"]


@pytest.mark.parametrize("blocks", [1, 2, 3])
def test_the_iterators_apply_the_rules_to_ragged_columns(to, blocks):
    batches = iterate(dataset_of(ROWS, blocks), to, rules=RULES)
    for batch, wanted in zip(batches, map(expected, (ROWS[:4], ROWS[4:])), strict=True):
        assert batch.keys() == wanted.keys()
        for key in wanted:
            check(batch[key], wanted[key], to)


@pytest.mark.parametrize("batch_format", ["numpy", "pyarrow", "pandas"])
def test_map_batches_applies_the_same_rules(batch_format):
    collate = batcher(rules=RULES)
    mapped = dataset_of(ROWS, 2).map_batches(collate, batch_size=4, batch_format=batch_format)
    assert_same(mapped.take_batch(8), expected(ROWS))


def test_a_column_that_is_dense_in_some_batches_gives_one_structure():
    dense, ragged = dataset_of(ROWS, 2).iter_batches(batch_size=4, batch_format="numpy")
    assert (dense["points"].dtype, ragged["points"].dtype) == (np.float32, object)
    collate = batcher(rules=RULES)
    assert_same([collate(dense), collate(ragged)], [expected(ROWS[:4]), expected(ROWS[4:])])


def test_integers_with_nulls_stay_integers(to):
    large = 2**53 + 1 if to == "torch" else 2**24 + 1  # the target's floats would round it
    dataset = dataset_of([{"id": value} for value in (large, None, 3, 4, 5, 6, 7, 8)])
    with pytest.raises(StructureError, match=r"'id'(.|\n)*missing="):
        iterate(dataset, to)
    first, second = iterate(dataset, to, missing="fill", rules={"id": Pad(-1, mask="known")})
    check(first["id"], [large, -1, 3, 4], to)
    check(first["known"], [True, False, True, True], to)
    check(second["id"], [5, 6, 7, 8], to)
    check(second["known"], [True] * 4, to)


def test_integers_with_nulls_stay_integers_in_map_batches():
    dataset = dataset_of([{"id": 2**53 + 1}, {"id": None}])
    mapped = dataset.map_batches(batcher(missing="fill"), batch_size=2, batch_format="pyarrow")
    check(mapped.take_batch(2)["id"], [2**53 + 1, 0])


def test_a_typed_column_that_is_null_in_a_whole_batch_is_filler():
    columns = pa.table({"id": pa.nulls(2, pa.int16())})
    check(batcher(to="torch", missing="fill")(columns)["id"], [0, 0], "torch", "i2")


@pytest.mark.parametrize("dtype", ["u1", "?", "f4"])
def test_rays_tensors_keep_their_shape(dtype):
    images = (np.arange(48).reshape(8, 2, 3) % 5).astype(dtype)
    dataset = ray.data.from_numpy([images[:3], images[3:]])  # the first batch spans two blocks
    for batch, expected in zip(iterate(dataset, "torch"), (images[:4], images[4:]), strict=True):
        check(batch["data"], expected, "torch")


def test_rays_pickled_objects_are_those_objects():
    from ray.data.extensions import ArrowPythonObjectArray

    objects = [Fraction(1, 3), Fraction(2)]
    assert batcher()(pa.table({"x": ArrowPythonObjectArray.from_objects(objects)})) == {
        "x": objects
    }


def test_rows_let_ray_shard_the_last_batch():
    _, last = iterate(dataset_of(ROWS[:5]), "jax", rules=RULES, rows=4, row_mask="real")
    check(last["real"], [True, False, False, False], "jax")
    check(last["target.label"], [4, 0, 0, 0], "jax")
    assert len(last["tokens"].devices()) == jax.device_count() > 1


def test_an_integer_too_wide_for_jax_is_an_error():
    with pytest.raises(DTypeError, match=r"'id'(.|\n)*jax_enable_x64"):
        iterate(dataset_of([{"id": 2**32 + 5}] * 4), "jax")


def test_ray_moves_every_field_to_its_device():
    collate = batcher(to="torch", rules=RULES)
    (batch,) = dataset_of(ROWS).iter_torch_batches(collate_fn=collate, device="meta")
    assert {tensor.device.type for tensor in batch.values()} == {"meta"}


def test_concat_works_for_torch():
    dataset = dataset_of([{"x": [1, 2]}, {"x": [3]}])
    (batch,) = iterate(dataset, "torch", rules={"x": Concat(offsets=True)})
    assert_same(batch, {"x": torch.tensor([1, 2, 3]), "x_offsets": torch.tensor([0, 2, 3])})


def test_strings_are_refused_or_dropped(to):
    dataset = dataset_of([{"x": 1, "name": "a"}] * 4)
    with pytest.raises(StructureError, match=re.escape('rules={"name": Drop()}')):
        iterate(dataset, to)
    (batch,) = iterate(dataset, to, rules={"name": Drop()})
    assert list(batch) == ["x"]


def test_ray_overrules_an_adapter_on_a_batch_of_only_tensors_and_we_warn():
    collate, dataset = batcher(to=TorchAdapter("meta")), dataset_of([{"x": 1}])
    with pytest.warns(RuntimeWarning, match='device="meta"'):
        (batch,) = dataset.iter_torch_batches(collate_fn=collate, device="meta")
    assert batch["x"].is_meta
    collate = batcher(to=TorchAdapter("cpu"))
    (batch,) = dataset.iter_torch_batches(collate_fn=collate, device="meta")
    assert batch["x"].is_meta


@pytest.mark.filterwarnings("error:anybatch")
def test_strings_pass_beside_tensors_that_an_adapter_places():
    collate = batcher(to=TorchAdapter("meta"))
    (batch,) = dataset_of([{"x": 1, "name": "a"}]).iter_torch_batches(collate_fn=collate)
    assert (batch["x"].device.type, batch["name"]) == ("meta", ["a"])


@pytest.mark.parametrize(
    ("columns", "options", "text"),
    [
        ({"a": [{"b": 1}], "a.b": [2]}, {}, "'a.b' is the path of two fields"),
        ({"x": [1], "y": [None]}, {"to": "torch"}, "'y' is null in this whole batch"),
        ({"x": [[1]]}, {"to": TorchAdapter(), "rules": {"x": Keep(convert=True)}}, "'x' is no"),
    ],
)
def test_a_batch_that_ray_would_mangle_is_an_error(columns, options, text):
    with pytest.raises(StructureError, match=text):
        batcher(**options)(pa.table(columns))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"return_layout": True}, "return_layout"),
        ({"to": JaxAdapter()}, "to must be"),
        ({"to": "jax", "rules": {"x": Concat()}}, r"rules\['x'\]: Concat"),
        ({"rules": {"x": Concat()}}, r"rules\['x'\]: Concat.*iter_torch_batches"),
        ({"to": "numpy", "rules": {"**": Concat()}}, "Concat leaves no batch axis"),
        ({"batch_size": 4}, "batch_size is not an option"),
        ({"rows": 0}, "rows must be"),
    ],
)
def test_a_bad_option_fails_at_once(options, text):
    with pytest.raises(BatchError, match=text):
        batcher(**options)


def test_survives_pickling_and_rays_threads(to):
    collate = pickle.loads(pickle.dumps(batcher(to=to, pad=True)))
    dataset = dataset_of([{"x": [index] * (index % 3 + 1)} for index in range(64)])
    batches = getattr(dataset, f"iter_{to}_batches")
    made = list(batches(batch_size=4, collate_fn=collate, prefetch_batches=4))
    rows = sorted(row for batch in made for row in batch["x"].tolist())
    assert rows == [[index] * (index % 3 + 1) + [0] * (2 - index % 3) for index in range(64)]


def test_the_docs_run():
    page = (ROOT / "docs" / "frameworks.md").read_text()
    blocks = re.findall(r'^```python title="ray_data.py"\n(.*?)^```', page, re.M | re.S)
    assert blocks
    exec("\n".join(blocks), {})


def test_ray_listens_and_connects_on_loopback_only():
    sockets = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # Ray ends idle workers when it sees fit
            if re.match("ray|gcs_server", process.name()):
                sockets += process.net_connections()
    assert any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    for end in (end for socket in sockets for end in (socket.laddr, socket.raddr) if end):
        assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback
