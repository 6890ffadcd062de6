"""Sparse arrays become dense under a rule that names their field, and only there."""

import tracemalloc

import numpy as np
import pytest
import torch
from scipy import sparse

import anybatch as ab
from tests.support import assert_same, check

pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning")

A = np.int16([[0, 1, 0], [2, 0, 300]])
B = np.int16([[4, 0, 0], [0, 0, 5]])
STACK = {"x": ab.Stack()}

SCIPY = {
    name: getattr(sparse, name)
    for layout in ("csr", "csc", "coo", "dok", "lil", "dia", "bsr")
    for name in (f"{layout}_array", f"{layout}_matrix")
}
TORCH = {
    "torch coo": lambda array: torch.tensor(array).to_sparse(),
    "torch csr": lambda array: torch.tensor(array).to_sparse_csr(),
    "torch csc": lambda array: torch.tensor(array).to_sparse_csc(),
    "torch bsr": lambda array: torch.tensor(array).to_sparse_bsr((1, 1)),
    "torch hybrid": lambda array: torch.tensor(array).to_sparse(1),
}
EVERY = SCIPY | TORCH


@pytest.fixture(params=["csr_matrix", "torch coo", "torch hybrid"])
def make(request):
    return EVERY[request.param]


def samples_of(*values):
    return [{"x": value} for value in values]


@pytest.mark.parametrize("name", EVERY)
def test_every_format(name):
    make, library = EVERY[name], "torch" if name in TORCH else "numpy"
    rules = {"x": ab.Stack(dtype="float32")}
    check(ab.batch(samples_of(make(A), make(B)), rules=rules)["x"], [A, B], library, "f4")
    check(ab.Batcher(rules=STACK).columns({"x": make(A)})["x"], A, library)


@pytest.mark.parametrize(
    "rule",
    [
        ab.Pad(-1, mask=True),
        ab.Pad(7, side="left", lengths=True, axes=0),
        ab.Pad(axes=(0, 1), size=(1, 2), truncate="left"),
        ab.Pad(axes=(0, 1), size=(1, 2), truncate="right", dtype="int8"),
        ab.Pad(mode="edge"),
        ab.Concat(offsets=True),
        ab.Concat(size=7, value=9, mask=True),
    ],
    ids=repr,
)
def test_the_batch_is_that_of_the_dense_arrays(make, rule):
    batcher = ab.Batcher(to="numpy", rules={"x": rule}, rows=5, missing="fill", return_layout=True)
    made, layout = batcher(samples_of(make(A), None, B, make(B[:1])))
    expected, dense_layout = batcher(samples_of(A, None, B, B[:1]))
    assert_same(made, expected)
    assert_same(ab.unbatch(made, layout), ab.unbatch(expected, dense_layout))


def test_concatenation_on_the_last_axis(make):
    made = ab.batch(samples_of(make(A), make(B)), to="numpy", rules={"x": ab.Concat(1)})
    check(made["x"], np.hstack([A, B]))


def test_lists_of_sparse_arrays(make):
    samples = samples_of([make(A), B], [make(B)], [])
    made = ab.batch(samples, to="numpy", rules={"x": ab.Pad()})
    check(made["x"], [[A, B], [B, 0 * B], [0 * A, 0 * A]])


def test_a_sample_that_is_sparse_itself(make):
    check(ab.batch([make(A)], to="numpy", rules={"": ab.Stack()}), [A])


def test_other_ranks():
    for array in (A[1], A[None]):
        for value in (sparse.coo_array(array), torch.tensor(array).to_sparse()):
            batcher = ab.Batcher(to="numpy", rules=STACK)
            check(batcher(samples_of(value))["x"], [array])
            check(batcher.columns({"x": value})["x"], array)
    check(ab.batch(samples_of(torch.tensor(3).to_sparse()), rules=STACK)["x"], [3], "torch")


def test_entries_in_one_place_add_up_and_the_sample_stays_as_it_is():
    table = sparse.coo_array(([1, 2, 4], ([0, 0, 0], [1, 0, 1])))
    rows = sparse.csr_array(([1, 2, 4], [1, 0, 1], [0, 3]))
    tensor = torch.sparse_coo_tensor([[0, 0, 0], [1, 0, 1]], [1, 2, 4])
    check(ab.batch(samples_of(table, rows, tensor), rules=STACK)["x"], [[[2, 5]]] * 3, "torch")
    assert table.data.tolist() == rows.data.tolist() == tensor._values().tolist() == [1, 2, 4]


def test_a_cast_is_checked(make):
    with pytest.raises(ab.DTypeError, match="300") as caught:
        ab.batch(samples_of(make(B), make(A)), rules={"x": ab.Stack(dtype="int8")})
    assert caught.value.samples == (1,)


def test_reused_memory_is_cleared():
    batcher, ones = ab.Batcher(rules={"x": ab.Concat()}), np.ones((600, 600))
    batcher(samples_of(ones))
    assert not batcher(samples_of(sparse.csr_array(ones.shape)))["x"].any()


def test_max_bytes_comes_before_any_dense_array():
    vast, places = (10**6, 10**6), np.zeros((2, 1), int)
    tensor = torch.sparse_coo_tensor(places, [1.0], vast)
    for value in (sparse.coo_array(([1.0], places), vast), tensor, tensor.clone().requires_grad_()):
        with pytest.raises(ab.BatchError, match="max_bytes"):
            ab.batch(samples_of(value), rules=STACK, max_bytes=10**6)


def test_the_batch_is_the_only_dense_array():
    samples = samples_of(sparse.eye_array(1000, format="csr"))
    tracemalloc.start()
    made = ab.batch(samples, rules=STACK)["x"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    check(made, [np.eye(1000)])
    assert peak < 1.5 * made.nbytes


def test_gradients_reach_a_sparse_tensor():
    weights = torch.tensor([2.0, 3.0], requires_grad=True)
    tensor = torch.sparse_coo_tensor([[0, 2]], weights, (3,))
    made = ab.batch(samples_of(tensor, sparse.coo_array(np.float32([0, 1, 0]))), rules=STACK)["x"]
    check(made, [[2, 0, 3], [0, 1, 0]], "torch", "f4")
    (made**2).sum().backward()
    assert weights.grad.tolist() == [4, 6]


@pytest.mark.parametrize("options", [{}, {"pad": True}, {"rules": {"*": ab.Stack()}}], ids=str)
@pytest.mark.parametrize("name", ["csr_matrix", "dok_matrix", "dok_array"])
def test_scipy_arrays_are_kept_unless_named(name, options):
    value = SCIPY[name](A)
    made, layout = ab.batch(samples_of(value), return_layout=True, **options)
    assert made["x"][0] is value
    assert ab.unbatch(made, layout)[0]["x"] is ab.unbatch(made)[0]["x"] is value


def test_a_dok_matrix_is_no_table():
    with pytest.raises(ab.BatchError, match="a table in memory, not this dok_matrix"):
        ab.Batcher().columns(sparse.dok_matrix(A))


@pytest.mark.parametrize(("pad", "rule"), [(False, "Stack()"), (True, "Pad()")])
def test_the_refusal_of_a_tensor_offers_the_rule(pad, rule):
    with pytest.raises(ab.BatchError, match="sparse") as caught:
        ab.batch(samples_of(torch.tensor(A), torch.tensor(A).to_sparse()), pad=pad)
    assert f'rules={{"x": {rule}}}' in str(caught.value)
    assert caught.value.samples == (1,)


def test_an_example_may_be_sparse_or_dense(make):
    for example, value in ((make(A), B), (A, make(B))):
        options = {"example": {"x": example}, "rules": STACK, "missing": "fill"}
        batcher = ab.Batcher(to="numpy", **options)
        check(batcher([{"x": value}, {}])["x"], [B, 0 * B])
        check(batcher([{}])["x"], [0 * B])


def test_every_target_here_and_in_a_worker(collate, to):
    sample = {"x": sparse.dok_matrix(A), "y": TORCH["torch csr"](B), "kept": sparse.dok_matrix(B)}
    made = collate([sample], rules={"x": ab.Stack(), "y": ab.Concat()})
    check(made["x"], [A], to)
    check(made["y"], B, to)
    check(made["kept"][0].toarray(), B)
