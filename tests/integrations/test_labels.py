"""Other columns, other labels and other units are errors, never stacked silently."""

import h5py
import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import xarray
import zarr
from scipy import sparse

import anybatch as ab
from tests.support import assert_same, check

AB, BA = {"a": [1], "b": [2]}, {"b": [4], "a": [3]}
FRAMES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "polars structs": lambda columns: pl.DataFrame(columns).to_struct(),
    "table": pa.table,
    "record batch": pa.record_batch,
    "stream": lambda columns: pa.table(columns).to_reader(),
}
DEFINITIONS = ["meter = [length] = m", "kilo- = 1000 = k-"]
UNITS = pint.UnitRegistry(DEFINITIONS)


class WithUnit(np.ndarray):
    """Holds its unit as astropy's quantities do: behind a property."""

    def __new__(cls, values, unit):
        array = np.asarray(values).view(cls)
        array._unit = unit
        return array

    @property
    def unit(self):
        return self._unit


class WithUnits(np.ndarray):
    """Holds its unit as unyt's arrays do: in an attribute that the class doesn't show."""

    def __new__(cls, values, unit):
        array = np.asarray(values).view(cls)
        array.units = unit
        return array


def in_xarray(values, unit):
    return xarray.DataArray(UNITS.Quantity(np.asarray(values), unit))


@pytest.fixture(params=FRAMES)
def frame(request):
    return FRAMES[request.param]


@pytest.fixture(params=[UNITS.Quantity, WithUnit, WithUnits, in_xarray], ids=lambda f: f.__name__)
def quantity(request):
    return request.param


def test_columns_in_another_order(frame):
    samples = [{"x": frame(AB)}, {"x": pd.DataFrame(AB)}, {"x": frame(BA)}]
    text = r"(?s)'x' differs in the order of its columns.*\('b', 'a'\)  sample 2"
    with pytest.raises(ab.ShapeError, match=text) as caught:
        ab.batch(samples)
    assert caught.value.samples == (2,)


@pytest.mark.parametrize(
    ("values", "rule"),
    [
        ([pd.DataFrame(AB), pd.DataFrame(BA)], ab.Concat()),
        ([pd.DataFrame(AB), pd.DataFrame({"b": [1]})], ab.Pad()),
        ([[pd.DataFrame(AB), pd.DataFrame(BA)]], ab.Stack()),
        ([pd.DataFrame([[1, 2]]), pd.DataFrame([[1, 2]], columns=[1, 0])], ab.Stack()),
    ],
    ids=["concatenated", "one missing", "within a sample", "numbered"],
)
def test_a_column_in_another_place(values, rule):
    with pytest.raises(ab.ShapeError, match="order of its columns"):
        ab.batch([{"x": value} for value in values], rules={"x": rule})


@pytest.mark.parametrize("rule", [ab.Stack(), ab.Pad(), ab.Concat()], ids=repr)
@pytest.mark.parametrize("names", ["ac", "cd"])
def test_other_columns(frame, names, rule):
    samples = [{"x": frame(AB)}, {"x": frame({name: [3] for name in names})}, {"x": frame(AB)}]
    with pytest.raises(ab.ShapeError, match="'x' differs in its columns") as caught:
        ab.batch(samples, rules={"x": rule})
    assert caught.value.samples == (1,)


def test_columns_that_have_no_other_name_go_by_position(frame):
    numbered = [pd.DataFrame([[3, 4]]), pd.DataFrame([[5, 6]], columns=[2020, 2021])]
    others = [frame(AB), *numbered, np.array([[7, 8]]), frame({"a": [9]})]
    check(ab.batch(others, pad=True), [[[1, 2]], [[3, 4]], [[5, 6]], [[7, 8]], [[9, 0]]])


def test_columns_do_not_matter_side_by_side(frame):
    frames = [frame(AB), frame(BA), frame({"c": [5]})]
    check(ab.batch(frames, rules={"": ab.Concat(1)}), [[1, 2, 4, 3, 5]])


LABELLED = {
    "series": pd.Series,
    "rows of a frame": lambda values, labels: pd.DataFrame({"a": values}, labels),
    "coordinates": lambda values, labels: xarray.DataArray(values, [("c", labels)]),
    "coordinates of rows": lambda values, labels: xarray.DataArray(
        np.array(values)[:, None], {"c": labels}, ("c", "x")
    ),
}
REORDERED = "'x' differs in the order of its labels"


@pytest.fixture(params=LABELLED)
def labelled(request):
    return lambda labels: {"x": LABELLED[request.param](list(range(len(labels))), list(labels))}


def test_the_same_names_in_another_order(labelled):
    samples = [labelled(names) for names in ("abcd", "wxyz", "acbd", "abcd")]
    with pytest.raises(ab.ShapeError, match=rf"(?s){REORDERED}.*'b', 'd'\)  sample 2") as caught:
        ab.batch(samples, pad=True)
    assert caught.value.samples == (2,)
    with pytest.raises(ab.ShapeError, match=f"{REORDERED} from the example"):
        ab.batch([samples[2]], example=samples[0])
    with pytest.raises(ab.ShapeError, match=REORDERED):
        ab.batch([{"x": [one["x"] for one in samples]}], rules={"x": ab.Stack()})


@pytest.mark.parametrize(
    "columns",
    [
        pd.Index(["a", "b"], object),
        pd.Index(["a", "b"], pd.ArrowDtype(pa.string())),
        pd.CategoricalIndex(["a", "b"]),
        pd.MultiIndex.from_tuples([(1, "a"), (1, "b")]),
    ],
    ids=["objects", "arrow", "categories", "levels"],
)
def test_the_rows_of_frames_are_not_mixed_up(columns):
    frame = pd.DataFrame([[1, 2], [3, 4]], columns=columns)
    check(ab.batch([frame.iloc[0], frame.copy().iloc[1]]), [[1, 2], [3, 4]])
    with pytest.raises(ab.ShapeError, match=REORDERED):
        ab.batch([{"x": frame.iloc[0]}, {"x": frame.iloc[1, ::-1]}])


def test_one_order_in_indexes_of_several_kinds():
    names = ["a", "b", None]
    kinds = [object, "str", "string", "category", pd.ArrowDtype(pa.string())]
    check(
        ab.batch([pd.Series([1, 2, 3], pd.Index(names, kind)) for kind in kinds]), [[1, 2, 3]] * 5
    )


DAYS = pd.date_range("2020-01-01", periods=3)


@pytest.mark.parametrize(
    "labels",
    [
        ("abc", "abc"),
        (range(3), range(3, 6)),
        ("abc", range(3)),
        ("aab", "aba"),
        ([0, 1, 2], [2, 0, 1]),
        ([0.5, 1.5, 2.5], [2.5, 1.5, 0.5]),
        (DAYS, DAYS[::-1]),
    ],
    ids=["equal", "sliced", "default", "repeated", "shuffled", "flipped", "dates"],
)
def test_labels_that_are_no_other_names_go_by_position(labelled, labels):
    made = ab.batch(list(map(labelled, labels)))["x"]
    check(made.reshape(2, 3), [[0, 1, 2]] * 2)


@pytest.mark.parametrize("kind", [kind for kind in LABELLED if kind != "rows of a frame"])
@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (["age", "weight"], ["weight", "height"]),
        ("ab", "ac"),
        ("ab", "xy"),
        ("a", "b"),
        ("ab", "b"),
    ],
)
def test_other_names(kind, usual, odd):
    samples = [{"x": LABELLED[kind]([1] * len(one), list(one))} for one in (usual, usual, odd)]
    with pytest.raises(ab.ShapeError, match="'x' differs in its labels") as caught:
        ab.batch(samples, pad=len(usual) != len(odd))
    assert caught.value.samples == (2,)
    with pytest.raises(ab.ShapeError, match="differs in its labels from the example"):
        ab.batch(samples[2:], example=samples[0], pad=True)


def test_slices_of_one_frame_go_by_position():
    frame = pd.DataFrame({"a": range(4), "b": range(4, 8)}, index=list("wxyz"))
    slices = [frame[:2], frame[1:3], frame[2:]]
    check(ab.batch(slices), [one.to_numpy() for one in slices])


def test_the_first_names_alone_are_padded(labelled):
    check(ab.batch([labelled("abc"), labelled("ab")], pad=True)["x"].ravel(), [0, 1, 2, 0, 1, 0])


@pytest.mark.parametrize("other", ["ba", "bc"])
def test_names_do_not_matter_along_the_axis_that_is_joined(labelled, other):
    samples = [labelled("ab"), labelled(other)]
    made = ab.batch(samples, rules={"x": ab.Concat()}, example=samples[0])
    check(made["x"].ravel(), [0, 1, 0, 1])
    check(next(ab.pack(samples, 4))["x"].ravel(), [0, 1, 0, 1])


def test_names_matter_along_the_other_axes():
    bands = xarray.DataArray(np.eye(2), {"band": ["red", "blue"]}, ("time", "band"))
    samples = [{"x": bands}, {"x": bands[:, ::-1]}]
    with pytest.raises(ab.ShapeError, match=REORDERED):
        ab.batch(samples, rules={"x": ab.Concat()})
    with pytest.raises(ab.ShapeError, match=REORDERED):
        list(ab.pack(samples, 4))


def test_diagnose_finds_another_order_and_takes_any_number_of_names():
    records = [{"x": pd.Series([1, 2], list(names))} for names in ("ab", "ab", "ba", "ab")]
    (problem,) = ab.diagnose(records).problems
    assert "order of its labels" in problem.description and list(problem.samples) == [2]
    records[2] = {"x": pd.Series([1, 2], ["b", "c"])}
    (problem,) = ab.diagnose(records).problems
    assert "differs in its labels" in problem.description and list(problem.samples) == [2]
    slices = [pd.DataFrame({"a": [1, 2]}, [f"row {n}", f"row {n + 1}"]) for n in range(80)]
    assert not ab.diagnose([{"x": one, "in a list": [one]} for one in slices]).problems


@pytest.mark.parametrize("values", [1, [1.0, 2.0]], ids=["scalar", "array"])
def test_quantities(quantity, values):
    check(ab.batch([quantity(values, "km")] * 2), [values] * 2)
    samples = [{"x": quantity(values, unit)} for unit in ("meter", "kilometer", "meter")]
    with pytest.raises(ab.DTypeError, match=r"(?s)'x' differs in its unit.*kilometer  sample 1"):
        ab.batch(samples)
    assert ab.batch(samples, rules={"x": ab.Keep()})["x"][1] is samples[1]["x"]


@pytest.mark.parametrize("bare", [1, 1.0, np.float32(1), np.ones(())], ids=repr)
def test_a_quantity_beside_a_bare_number(quantity, bare):
    with pytest.raises(ab.DTypeError, match="no unit"):
        ab.batch([quantity(1, "km"), bare])
    with pytest.raises(ab.DTypeError, match="no unit"):
        ab.batch([{"x": [bare, quantity(1, "km")]}], rules={"x": ab.Stack()})
    assert ab.batch([quantity(1, "dimensionless"), bare]).tolist() == [1, 1]


def test_lists_of_quantities(quantity):
    km, m = quantity(1, "km"), quantity(2, "m")
    by_position = ab.batch([{"x": [km, m]}] * 2)["x"]
    assert_same(by_position, [np.array([1, 1]), np.array([2, 2])])
    for lists in ([[km, m]], [[km], [m, m]], [[km], [2]]):
        with pytest.raises(ab.DTypeError, match="differs in its unit"):
            ab.batch([{"x": items} for items in lists], rules={"x": ab.Pad()})


def test_an_empty_sample_needs_no_unit(quantity):
    samples = [{"x": quantity([1], "km")}, {"x": []}, {"x": np.array([], int)}]
    check(ab.batch(samples, pad=True)["x"], [[1], [0], [0]])


def noting_units(array, units):
    array.attrs.update({} if units is None else {"units": units})
    return array


@pytest.fixture(params=["xarray", "variable", "pandas", "h5py", "zarr"])
def noted(request, tmp_path):
    """Makes an array whose `attrs` note its unit."""
    with h5py.File(tmp_path / "file.h5", "w") as file:
        make = {
            "xarray": xarray.DataArray,
            "variable": lambda values: xarray.Variable("t", values),
            "pandas": pd.Series,
            "h5py": lambda values: file.create_dataset(str(len(file)), data=values),
            "zarr": lambda values: zarr.array(np.array(values)),
        }[request.param]
        yield lambda values, units: {"x": noting_units(make(values), units)}


def test_units_in_attrs(noted):
    check(ab.batch([noted([1], "K"), noted([2], "K")])["x"], [[1], [2]])
    check(ab.batch([noted([1], "1"), noted([2], None), {"x": [3]}])["x"], [[1], [2], [3]])
    for other in ("degC", None):
        samples = [noted([1], "K"), noted([2], other), noted([3], "K")]
        with pytest.raises(ab.DTypeError, match="'x' differs in its unit") as caught:
            ab.batch(samples)
        assert caught.value.samples == (1,)
        with pytest.raises(ab.DTypeError, match="'x' differs in its unit"):
            list(ab.pack(samples, 4))


def test_a_unit_in_bytes_is_its_text():
    series = [noting_units(pd.Series([1]), units) for units in ("K", np.bytes_("K"))]
    check(ab.batch(series), [[1], [1]])


def test_same_compares_the_units_in_attrs():
    differ_under_same(lambda units: xarray.DataArray([1.0], attrs={"units": units}), "K", "degC")


def test_one_unit_from_two_registries():
    other = pint.UnitRegistry(DEFINITIONS)
    check(ab.batch([UNITS.Quantity(1, "m"), other.Quantity(2, "meter")]), [1, 2])


def test_what_only_looks_like_a_unit():
    dates = pd.DatetimeIndex(["2020-01-01"])
    check(ab.batch([dates.as_unit("s"), dates.as_unit("ms")]), [["2020-01-01"]] * 2, dtype="M8[ms]")
    records = [np.rec.fromrecords([(n,)], names="unit") for n in (1, 2)]
    assert ab.batch(records)["unit"].tolist() == [[1], [2]]
    check(ab.batch([WithUnit([1], None), np.array([2])]), [[1], [2]])


def test_quantities_as_columns(quantity):
    check(ab.Batcher().columns({"x": quantity([1, 2], "km")})["x"], [1, 2])
    with pytest.raises(ab.DTypeError, match="differs in its unit"):
        ab.Batcher().columns({"x": [quantity(1, "km"), quantity(1, "m")]})


def test_a_warm_batcher_still_looks(quantity):
    batcher = ab.Batcher()
    batcher([quantity([1], "km")] * 2)
    with pytest.raises(ab.DTypeError, match="differs in its unit"):
        batcher([quantity([1], "km"), quantity([1], "m")])


def test_every_target_here_and_in_a_worker(collate):
    with pytest.raises(ab.DTypeError, match="differs in its unit"):
        collate([1 * UNITS.km, 1 * UNITS.m])
    with pytest.raises(ab.ShapeError, match="order of its columns"):
        collate([pl.DataFrame(AB), pl.DataFrame(BA)])


def test_pack_compares_units(quantity):
    (row,) = ab.pack([{"x": quantity([1], "km")}, {"x": []}, {"x": quantity([2], "km")}], 2)
    check(row["x"], [1, 2])
    for other in (quantity([1], "m"), [1], np.ones(1), [quantity(1, "km"), 1]):
        with pytest.raises(ab.DTypeError, match="'x' differs in its unit"):
            list(ab.pack([{"x": quantity([1], "km")}, {"x": other}], 4))


def test_pack_compares_columns_and_axis_names(frame):
    with pytest.raises(ab.ShapeError, match="order of its columns"):
        list(ab.pack([{"x": [[0, 0]]}, {"x": frame(AB)}, {"x": frame(BA)}], 4))
    square = xarray.DataArray(np.eye(2), dims=("y", "x"))
    with pytest.raises(ab.ShapeError, match="axis names"):
        list(ab.pack([{"x": square}, {"x": square.T}], 4))


def test_labels_must_be_the_examples_too():
    units = pint.UnitRegistry()
    batcher = ab.Batcher(example={"x": 1.0 * units.m, "f": pd.DataFrame({"a": [1], "b": [2]})})
    good = {"x": 2.0 * units.m, "f": np.array([[3, 4]])}
    assert batcher([good])["x"].tolist() == [2.0]
    for other in (2.0 * units.km, 2.0):
        with pytest.raises(ab.DTypeError, match="'x' differs in its unit from the example"):
            batcher([good | {"x": other}])
    with pytest.raises(ab.ShapeError, match="order of its columns from the example"):
        batcher([good | {"f": pd.DataFrame({"b": [1], "a": [2]})}])


def differ_under_same(make, usual, odd):
    samples = [{"k": make(usual)}, {"k": make(usual)}, {"k": make(odd)}]
    assert ab.batch(samples[:2], rules={"k": ab.Same()})["k"] is samples[0]["k"]
    with pytest.raises(ab.StructureError, match="differs between samples") as caught:
        ab.batch(samples, rules={"k": ab.Same()})
    assert caught.value.samples == (2,)


@pytest.mark.filterwarnings("error")
def test_same_compares_units(quantity):
    differ_under_same(lambda unit: quantity([1.0, 2.0], unit), "km", "m")
    differ_under_same(lambda values: quantity(values, "m"), [1.0], [2.0])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "odd",
    [{"b": [2**60], "a": [0.5]}, {"a": [2**60 + 1], "b": [0.5]}, {"a": [2.0**60], "b": [0.5]}],
)
def test_same_compares_frames_exactly(make, odd):
    differ_under_same(make, {"a": [2**60], "b": [0.5]}, odd)


def test_same_compares_nulls_axis_names_and_sparse_arrays():
    differ_under_same(pl.Series, [2**60, None], [2**60 + 1, None])
    differ_under_same(pa.array, [[1], [2, 3]], [[1], [2, 4]])
    differ_under_same(lambda dims: xarray.DataArray(np.eye(2), dims=tuple(dims)), "ab", "ba")
    differ_under_same(sparse.csr_array, [[0, 1]], [[1, 0]])


@pytest.mark.parametrize("convert", [True, "all"])
def test_converting_what_is_kept_compares_units(quantity, convert):
    def batch(*units):
        samples = [{"t": {"x": quantity([1.0], u), "y": quantity([2.0], "m")}} for u in units]
        return ab.batch(samples, rules={"t": ab.Keep(convert=convert)})

    assert [one["x"].tolist() for one in batch("km", "km")["t"]] == [[1.0], [1.0]]
    with pytest.raises(ab.DTypeError, match=r"(?s)'t.x' differs in its unit.*\"t\": Keep\(\)"):
        batch("km", "m")
