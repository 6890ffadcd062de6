"""The base class of a collate function for one library."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any

from anybatch._batcher import Batcher, as_list
from anybatch._errors import BatchError
from anybatch._memory.cache import Cache
from anybatch._options.options import checked_rules, unknown_options
from anybatch._options.rules import Rule
from anybatch._options.sites import Sites
from anybatch._preset.defaults import with_defaults
from anybatch._preset.field import Field
from anybatch._preset.wrapping import Wrapper
from anybatch._trees.kinds import LIST, TUPLE, kind_of, kind_of_sequence
from anybatch._trees.paths import TooDeep
from anybatch._trees.stopping import stopped
from anybatch._trees.walk import is_container, map_tree

_WORKING_STATE = ("_sites", "_examples", "_batchers")


class Preset:
    """A picklable, thread-safe collate function that knows one library's samples.

    A subclass overrides any of `unwrap`, `default_rules` and `wrap`, which each call runs in this
    order. The batching between the last two is a `Batcher`'s.

    Args:
        **options: The user's options, which are those of `Batcher`.

    Attributes:
        options: Those options. They must not change.

    Raises:
        BatchError: An option is invalid.
    """

    __module__ = "anybatch.extend"

    def __init__(self, **options: Any) -> None:
        if unknown := unknown_options(options):
            raise BatchError(f"{unknown[0]} is not an option of Batcher")
        self.options: dict[str, Any] = {**options, "rules": checked_rules(options.get("rules"))}
        defaults = self.default_rules(self._examples)
        self._batcher_for(defaults)  # so that bad options fail now

    def __call__(self, samples: Iterable[Any]) -> Any:
        """Turn samples into one batch."""
        try:
            unwrapped = self.unwrap(as_list(samples))
            defaults = self.default_rules(unwrapped + self._examples)
        except StopIteration as error:
            raise stopped("reading the samples") from error
        batcher = self._batcher_for(defaults)
        wraps = type(self).wrap is not Preset.wrap
        wrapping = partial(Wrapper, self.wrap, self.rule_at, defaults) if wraps else None
        return batcher._run(unwrapped, wrapping)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in _WORKING_STATE}

    def unwrap(self, samples: list[Any]) -> list[Any]:
        """Return the samples as they are to be batched. Leave the given ones unchanged."""
        return samples

    def default_rules(self, samples: list[Any]) -> Mapping[str, Rule]:
        """Return rules by path for these unwrapped samples. A path needn't be in them.

        The user's rule wins, there or above. If it is of the default's class, it keeps the
        arguments that the user gave and takes the others from the default. Only a default that
        takes its field whole, such as a function, holds below a `Stack`, `Pad` or `Concat`.

        The example, if there is one, comes last among the samples. This is also called once with
        no others, when the preset is built.
        """
        return {}

    def wrap(self, field: Field, batched: Any) -> Any:
        """Return what the batch holds for a field, given what the `Batcher` made of it.

        This gets each batched array and each per-sample list, and then the container around them.
        It doesn't get added keys or the results of functions.
        """
        return batched

    def rule_at(self, path: str) -> Rule | None:
        """Return the user's rule that holds at a path, or `None` if no pattern reaches it."""
        site = self._sites.at(path)
        return site.rule if site.explicit else None

    def fields(self, samples: list[Any]) -> list[Field]:
        """Return the fields of some samples that are no containers, to choose default rules by.

        Those that the user's rules keep, drop or give to a function are left out.
        """
        values: dict[str, list[Any]] = defaultdict(lambda: [None] * len(samples))

        def note(row: int, path: str, node: Any) -> Any:
            is_field = not is_container(node) or self._is_one_field(path, node)
            if is_field and node is not None and not self._sites.at(path).whole:
                values[path][row] = node
            return node

        for row, sample in enumerate(samples):
            map_tree(partial(note, row), sample, is_leaf=self._is_one_field)
        return [Field(path=p, values=own, rule=self.rule_at(p)) for p, own in values.items()]

    def _is_one_field(self, path: str, container: Any) -> bool:
        """Tell whether a `Batcher` would take a container whole, or as one array."""
        site = self._sites.at(path)
        if site.whole or kind_of(container) not in (LIST, TUPLE):
            return site.whole
        try:
            return kind_of_sequence(container, site.depth, site.matched and site.depth > 0) not in (
                LIST,
                TUPLE,
            )
        except TooDeep:
            return True  # the Batcher reports it

    @cached_property
    def _sites(self) -> Sites:
        """The sites under the user's rules alone."""
        return Sites(self.options["rules"], {}, pad=False)

    @cached_property
    def _examples(self) -> list[Any]:
        """The unwrapped example in a list, which is empty if there is none."""
        example = self.options.get("example")
        return [] if example is None else self.unwrap([example])[:1]

    @cached_property
    def _batchers(self) -> Cache[Batcher]:
        return Cache()

    def _batcher_for(self, defaults: Mapping[str, Rule]) -> Batcher:
        key = tuple([(path, getattr(rule, "_spelling", rule)) for path, rule in defaults.items()])
        batcher = self._batchers.get(key)
        if batcher is None:
            options = dict(self.options)
            options["rules"] = with_defaults(options["rules"], self._sites, defaults)
            options["example"] = next(iter(self._examples), None)
            batcher = Batcher(**options)
            self._batchers.put(key, batcher, size=0)  # each bounds its own memory
        return batcher
