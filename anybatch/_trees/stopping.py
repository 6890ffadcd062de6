"""The error that replaces a `StopIteration` from the user's code.

Left as it is, that would end a `map` over the samples, or the epoch of a loader, without a word.
"""

from anybatch._errors import BatchError


def stopped(doing: str) -> BatchError:
    """Return the error, given what was under way, such as `"building a Point"`."""
    return BatchError(
        f"StopIteration was raised while {doing}\n"
        "Give the next() in the traceback above a default, or raise another error there."
    )
