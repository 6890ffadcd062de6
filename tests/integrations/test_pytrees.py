"""The classes of JAX, flax, equinox, torch and tensordict, in real compiled steps and workers."""

import dataclasses
import pickle
from functools import partial

import equinox
import flax.struct
import jax
import numpy as np
import pytest
import torch
from tensordict import tensorclass
from torch.utils import _pytree

import anybatch as ab
from tests.support import assert_same, check, loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
workers = pytest.mark.parametrize("workers", [0, 1])


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class ByMetadata:
    x: object
    k: int = dataclasses.field(metadata={"static": True})


@partial(jax.tree_util.register_dataclass, data_fields=["x"], meta_fields=["k"])
@dataclasses.dataclass
class ByName:
    x: object
    k: int


@flax.struct.dataclass
class OfFlax:
    x: object
    k: int = flax.struct.field(pytree_node=False)


class OfEquinox(equinox.Module):
    x: object
    k: int = equinox.field(static=True)


class Plain:
    def __init__(self, nodes, unit):
        self.nodes, self.unit = nodes, unit


class InJax(Plain): ...


class InJaxWithKeys(Plain): ...


class InTorch(Plain): ...


class Unregistered(Plain): ...


for cls in (InJax, Unregistered):
    jax.tree_util.register_pytree_node(
        cls, lambda v: ([v.nodes], v.unit), lambda unit, parts, cls=cls: cls(*parts, unit)
    )
jax.tree_util.register_pytree_with_keys(
    InJaxWithKeys,
    lambda v: ([(jax.tree_util.GetAttrKey("nodes"), v.nodes)], v.unit),
    lambda unit, parts: InJaxWithKeys(*parts, unit),
)
_pytree.register_pytree_node(
    InTorch, lambda v: ([v.nodes], v.unit), lambda parts, unit: InTorch(*parts, unit)
)
for cls in (InJax, InJaxWithKeys, InTorch):
    ab.register(cls)


@tensorclass
class Step:
    seen: torch.Tensor
    name: str
    extra: torch.Tensor = None


class Boxes(torch.Tensor): ...


@workers
@pytest.mark.parametrize("cls", [ByMetadata, ByName, OfFlax, OfEquinox])
def test_a_static_field_stays_and_the_step_compiles_once(cls, workers):
    traces = []

    @jax.jit
    def step(batch):
        traces.append(batch.k)
        return batch.x.sum(axis=1) ** batch.k

    samples = [cls(np.full(2, n, "f4"), 2) for n in range(4)]
    batches = loader(samples, ab.Batcher(to="jax", pad=True), workers, batch_size=2)
    assert [step(batch).tolist() for batch in batches] == [[0, 4], [16, 36]] and traces == [2]


@pytest.mark.parametrize("cls", [ByMetadata, ByName, OfFlax, OfEquinox])
def test_static_fields_follow_the_target_and_yield_to_a_rule(cls):
    def samples(convert, *ks):
        return [cls(convert([1.0]), k) for k in ks]

    made, layout = ab.batch(samples(jax.numpy.array, 2, 2), return_layout=True)
    assert [made.k] + [one.k for one in ab.unbatch(made, layout)] == [2, 2, 2]
    check(ab.batch(samples(np.array, 2, 3)).k, [2, 3])
    with pytest.raises(ab.StructureError, match=r"(?s)'k' differs .* static field.*Keep\(\)"):
        ab.batch(samples(np.array, 2, 3), to="jax")
    assert ab.batch(samples(np.array, 2, 3), to="jax", rules={"k": ab.Keep()}).k == [2, 3]
    example = {"c": samples(np.array, 2)[0]}
    assert ab.batch([{}], to="jax", example=example, missing="fill")["c"].k == 2


@pytest.mark.parametrize("cls", [InJax, InJaxWithKeys, InTorch])
def test_a_class_from_a_registry(collate, to, cls):
    samples = [cls([1, 2], "mm"), cls([3], "mm")]
    made, layout = collate(samples, rules={"nodes": ab.Concat()}, return_layout=True)
    assert (type(made), made.unit) == (cls, "mm")
    check(made.nodes, [1, 2, 3], to)
    back = ab.unbatch(made, pickle.loads(pickle.dumps(layout)))
    assert [(type(one), vars(one)) for one in back] == [(cls, vars(one)) for one in samples]


@pytest.mark.parametrize("cls", [InJax, InJaxWithKeys, InTorch])
def test_what_a_registry_holds_beside_the_children_must_agree(cls):
    with pytest.raises(ab.StructureError, match=f"is a {cls.__name__} that differs") as caught:
        ab.batch([cls([1], "mm"), cls([1], "km"), cls([1], "mm")])
    assert caught.value.samples == (1,)


def test_a_pytree_that_anybatch_was_not_told_of():
    with pytest.raises(ab.StructureError, match=r"register\(Unregistered\) if it is a pytree"):
        ab.batch([Unregistered([1], "mm")], rules={"nodes": ab.Concat()})


@workers
@pytest.mark.parametrize("own_axes", [[], [2]])
def test_a_tensorclass_becomes_what_torch_stack_gives(own_axes, workers):
    samples = [Step(torch.rand(2, 3), name, batch_size=own_axes) for name in "abc"]
    expected = torch.stack(samples)
    ((made, layout),) = loader(samples, ab.Batcher(return_layout=True), workers)
    assert (type(made), made.batch_size, made.extra) == (Step, expected.batch_size, None)
    assert torch.equal(made.seen, expected.seen) and type(made.seen) is torch.Tensor
    assert (made.name, made[1].name, repr(made)) == (expected.name, "b", repr(expected))
    for back in (ab.unbatch(made, layout), ab.unbatch(made)):
        for one, sample in zip(back, samples, strict=True):
            assert (one.batch_size, one.name) == (sample.batch_size, sample.name)
            assert torch.equal(one.seen, sample.seen)


@workers
def test_convert_all_keeps_a_tensors_subclass_and_attributes(workers):
    boxes = torch.ones(2, 4, dtype=torch.float64).as_subclass(Boxes)
    boxes.format = "XYXY"
    batcher = ab.Batcher(rules={"": ab.Keep(convert="all")}, dtypes={"float64": "float32"})
    (((made, plain),),) = loader([(boxes, torch.ones(1))], batcher, workers)
    assert (type(made), made.format, type(plain)) == (Boxes, "XYXY", torch.Tensor)
    assert_same(made, np.ones((2, 4), "f4"))


def test_cropping_a_jax_array_compiles_nothing(caplog):
    made, layout = ab.batch([[1] * n for n in (11, 13, 17)], to="jax", pad=True, return_layout=True)
    with jax.log_compiles():
        parts = layout.crop(made, like="")
        assert not caplog.records
        made[0, :7]
        assert caplog.records  # as slicing it would have
    for part, length in zip(parts, (11, 13, 17), strict=True):
        check(part, [1] * length, "jax")


@pytest.mark.parametrize("cls", [InJax, InJaxWithKeys, InTorch])
def test_same_and_the_example_see_what_a_registry_holds(cls):
    samples, rules = [cls([1], "mm"), cls([1], "mm"), cls([1], "m")], {"": ab.Same()}
    assert ab.batch(samples[:2], rules=rules).unit == "mm"
    with pytest.raises(ab.StructureError, match="differs between samples"):
        ab.batch(samples, rules=rules)
    with pytest.raises(ab.StructureError, match=r"(?s)unlike the example's.*example has .*mm"):
        ab.batch(samples[2:], example=samples[0])


@pytest.mark.parametrize("cls", [ByMetadata, OfEquinox])
def test_samples_of_jax_keep_static_fields_beside_an_example_of_numpy(cls):
    batcher = ab.Batcher(example=cls(np.ones(1, "f4"), 2))
    assert_same(batcher([cls(jax.numpy.ones(1), 2)] * 2).k, 2)
    check(batcher([cls(np.ones(1), 2)] * 2).k, [2, 2])


def test_a_traced_count_is_named():
    def step(count):
        return ab.batch([{"n": count, "e": [0]}], rules={"e": ab.Concat(shift="n")})

    with pytest.raises(ab.BatchError, match="'n' is a count for shift, but it is traced"):
        jax.jit(step)(2)


@pytest.mark.parametrize("rule", [ab.Pad(axes=0), ab.Concat(), ab.Concat(size=6, mask="extra")])
def test_a_tensorclass_with_an_axis_of_its_own_comes_back(rule):
    samples = [Step(torch.rand(n, 3), name, batch_size=[n]) for n, name in [(1, "a"), (3, "b")]]
    made, layout = ab.batch(samples, rules={"seen": rule}, return_layout=True)
    for one, sample in zip(ab.unbatch(made, layout), samples, strict=True):
        assert (one.batch_size, one.name, one.extra) == (sample.batch_size, sample.name, None)
        assert torch.equal(one.seen, sample.seen)


def test_a_tensorclass_with_a_name_for_each_of_its_own_rows():
    def episode(names):
        return torch.stack([Step(torch.rand(3), name, batch_size=[]) for name in names])

    samples = [episode("pq"), episode("rs"), episode("tu")]
    made, layout = ab.batch(samples, return_layout=True)
    assert (made.name, made[1][0].name) == (torch.stack(samples).name, "r")
    for back in (ab.unbatch(made, layout), ab.unbatch(made)):
        assert [one[1].name for one in back] == ["q", "s", "u"]


def test_same_compares_a_tensors_attributes():
    samples = [torch.ones(1, 4).as_subclass(Boxes) for _ in range(3)]
    for boxes, name in zip(samples, ("XYXY", "XYXY", "XYWH"), strict=True):
        boxes.format = name
    assert ab.batch(samples[:2], rules={"": ab.Same()}).format == "XYXY"
    with pytest.raises(ab.StructureError, match="differs between samples") as caught:
        ab.batch(samples, rules={"": ab.Same()})
    assert caught.value.samples == (2,)


def test_arrays_beside_the_children_are_refused_clearly():
    with pytest.raises(ab.StructureError, match="is a InJax that differs"):
        ab.batch([InJax([1], np.ones(2)), InJax([1], np.zeros(2))])
