"""A `StopIteration` from the user's code never cuts a batch short or passes for an epoch's end."""

import dataclasses
from collections.abc import Mapping
from itertools import count

import numpy as np
import pytest

import anybatch as ab
from anybatch.extend import Preset
from tests.support import assert_same


class Fuse:
    """Raises `StopIteration` at one of the times that the user's code runs."""

    calls_left = -1

    @classmethod
    def burn(cls, result=None):
        cls.calls_left -= 1
        if not cls.calls_left:
            raise StopIteration
        return result


class Lazy(Mapping):
    def __init__(self, **items):
        self._items = items

    def __getitem__(self, key):
        return Fuse.burn(self._items[key])

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


@dataclasses.dataclass
class Record:
    x: int

    def __getattribute__(self, name):
        found = super().__getattribute__(name)
        return Fuse.burn(found) if name == "x" else found


class Registered:
    def __init__(self, x):
        self.x = x


ab.register(
    Registered,
    lambda one: Fuse.burn({"x": one.x}),
    lambda children: Fuse.burn(Registered(**children)),
)


class Foreign:
    def __init__(self, number):
        self._number = number

    def __array__(self, dtype=None, copy=None):
        return Fuse.burn(np.array([self._number]))


class Proxy:
    __slots__ = ()

    def __getattr__(self, name):
        raise Fuse.burn(AttributeError(name))


class Pair(tuple):
    def __iter__(self):
        return Fuse.burn(super().__iter__())


class Items(list):
    def __iter__(self):
        return Fuse.burn(super().__iter__())


class Measured(np.ndarray):
    @property
    def unit(self):
        return Fuse.burn("m")


class Hooks(Preset):
    def unwrap(self, samples):
        return Fuse.burn(samples)

    def default_rules(self, samples):
        return Fuse.burn({})


VALUES = {
    "mapping": lambda n: Lazy(x=n),
    "dataclass": Record,
    "registered": Registered,
    "__array__": Foreign,
    "object": lambda n: Proxy(),
    "tuple": lambda n: Pair([n, n]),
    "nested list": lambda n: [Items([n]), Items([n])],
    "quantity": lambda n: np.array([n]).view(Measured),
    "list of arrays": lambda n: [Foreign(n), Foreign(n)],
}
CALLS = {
    "batch": ab.batch,
    "layout": lambda samples: ab.unbatch(*ab.batch(samples, return_layout=True)),
    "example": lambda samples: ab.batch(samples, example=samples[0]),
    "kept": lambda samples: ab.batch(samples, rules={"v": ab.Keep(convert=True)}),
    "columns": lambda samples: ab.Batcher().columns(Lazy(v=[one["v"] for one in samples])),
    "preset": Hooks(),
    "prefetch": lambda samples: list(ab.prefetch([ab.batch(samples)] * 2, "numpy")),
}


def plain(made):
    """Return a batch as plain containers and arrays."""
    if isinstance(made, Record | Registered):
        return plain(vars(made))
    if isinstance(made, Mapping):
        return {key: plain(value) for key, value in made.items()}
    if isinstance(made, list | tuple):
        return [plain(item) for item in made]
    return np.asarray(made) if isinstance(made, Foreign | Measured) else made


def check_each_stop(call):
    """Stop the user's code at each of its calls in turn. A stop that is got over loses nothing."""
    expected = plain(call())
    for when in count(1):
        Fuse.calls_left = when
        try:
            made = call()
        except (ab.BatchError, RuntimeError):  # Python's own, for a stop inside a generator
            continue
        finally:
            unused, Fuse.calls_left = Fuse.calls_left, -1
        assert_same(plain(made), expected)
        if unused > 0:
            assert when > 1
            return


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("value", VALUES)
def test_every_call(value, call):
    samples = [{"v": VALUES[value](n)} for n in range(3)]
    check_each_stop(lambda: CALLS[call](samples))


@pytest.mark.parametrize("name", ["on_host", "to_host"])
def test_an_adapters_methods(monkeypatch, name):
    torch = pytest.importorskip("torch")
    from anybatch_adapters.torch import TorchAdapter

    method = getattr(TorchAdapter, name)
    monkeypatch.setattr(TorchAdapter, name, lambda *arguments: Fuse.burn(method(*arguments)))
    monkeypatch.setattr(TorchAdapter, "exports", lambda *arguments: False)
    samples = [torch.ones(n) for n in (1, 2, 3)]
    check_each_stop(lambda: ab.batch(samples, pad=True, to="numpy"))


@pytest.mark.parametrize("name", ["emit", "dtype_for", "move_ahead", "take", "with_settings"])
def test_the_methods_of_an_adapter_that_prefetch_moves_to(name):
    class Target(ab.Adapter):
        name = "stopping"

        def owns(self, cls):
            return False

        def to_host(self, array):
            return array

        def emit(self, array):
            return burn_in("emit", array)

        def dtype_for(self, dtype):
            return burn_in("dtype_for", dtype)

        def move_ahead(self, arrays):
            moved, _ = super().move_ahead(burn_in("move_ahead", arrays))
            return moved, lambda: burn_in("take")

        def with_settings(self, function):
            return lambda: burn_in("with_settings", function)()

    def burn_in(method, result=None):
        return Fuse.burn(result) if method == name else result

    batches = [{"x": np.full(2, n)} for n in range(3)]
    check_each_stop(lambda: list(ab.prefetch(batches, Target())))


def test_pack():
    samples = [Lazy(x=Foreign(n)) for n in range(3)]
    check_each_stop(lambda: list(ab.pack(samples, 2)))


def test_the_error_names_the_class_and_has_the_traceback():
    Fuse.calls_left = 2
    with pytest.raises(ab.BatchError, match="raised while taking a Registered apart") as caught:
        ab.batch([Registered(1), Registered(2)])
    assert type(caught.value.__cause__) is StopIteration
