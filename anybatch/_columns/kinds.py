"""Telling what kind of value each sample has at a path, as the rules there see it."""

from typing import Any

from anybatch._columns.columns import Holders
from anybatch._columns.records import leads_to_a_mapping
from anybatch._columns.sparse import is_sparse_field, takes_sparse
from anybatch._options.sites import Site
from anybatch._trees.kinds import ARRAY, KEPT, LIST, MAPPING, TUPLE, kind_of, kind_of_sequence
from anybatch._trees.paths import OverLimit


def kinds_of(site: Site, holders: Holders, values: list[Any]) -> list[str]:
    """Return the kind of each value, looking into lists and tuples."""
    kinds = list(map(kind_of, values))
    for place, kind in enumerate(() if site.whole else kinds):
        value = values[place]
        if kind in (LIST, TUPLE):
            wants_array = (site.matched and site.depth > 0) or (kind is LIST and bool(site.inner))
            try:
                kinds[place] = kind_of_sequence(value, site.depth, wants_array, site.takes_nulls)
            except OverLimit as limit:
                raise limit.error(site.path, [holders.indices[place]]) from None
        if (
            kinds[place] in (KEPT, LIST)
            and takes_sparse(site)
            and is_sparse_field(value, site.depth)
        ):
            kinds[place] = ARRAY
        elif kind is LIST and kinds[place] is KEPT and site.takes_records:
            kinds[place] = MAPPING if leads_to_a_mapping(value) else KEPT
    return kinds
