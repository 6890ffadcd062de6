"""What `anybatch.Table` needs to know about a Hugging Face `Dataset`."""

from typing import Any

from datasets.features.features import require_decoding

from anybatch import BatchError

__all__: list[str] = []

_BY_ROWS = "To batch its rows, give the loader the dataset itself, with the same Batcher"


def columns_of(dataset: Any) -> tuple[dict[str, Any], Any]:
    """Return a dataset's Arrow columns, and the rows of them that it shows, unless it is all."""
    view = dataset.format
    if view["type"] == "custom":
        raise BatchError(f"a Table would skip this dataset's transform. {_BY_ROWS}")
    chosen = dataset.column_names if view["output_all_columns"] else view["columns"]
    names = [name for name in dataset.column_names if name in chosen]
    for name in names:
        if require_decoding(dataset.features[name]):
            problem = f"{name!r} must be decoded, which a Table doesn't do"
            advice = f"{_BY_ROWS}, or leave it out: dataset.remove_columns({name!r})"
            raise BatchError(f"{problem}. {advice}", path=name)
    # `shuffle`, `select` and `filter` leave the data as it is. No public name shows their result.
    order = None if dataset._indices is None else dataset._indices.column(0)
    return {name: dataset.data.column(name) for name in names}, order
