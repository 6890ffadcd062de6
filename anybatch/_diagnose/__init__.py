"""Finding the samples that won't batch, and the options that make them.

One pass loads each sample (`loading`), reduces it to a sketch without its data (`sketch`) and
counts that, field by field (`census`). A field's values fall into a few variants (`variant`), each
with light stand-ins. The real stages then run on those (`trial`), and their errors become the
`problems` and the `options` of the `report`. For a given `target`, they go further.
"""

from typing import Any

from anybatch._diagnose.census import Census
from anybatch._diagnose.fields import listed_fields, summary
from anybatch._diagnose.loading import load
from anybatch._diagnose.options import as_options, choose_options
from anybatch._diagnose.problems import find_problems
from anybatch._diagnose.report import Report, make_report
from anybatch._diagnose.target import advise
from anybatch._diagnose.trial import own_targets
from anybatch._frameworks.lookup import resolve
from anybatch._options.arguments import whole_number
from anybatch._options.typed import Target

__all__ = ["Report", "diagnose"]


def diagnose(dataset: Any, *, limit: int | None = None, to: Target | None = None) -> Report:
    """Find the odd samples of a dataset, and options with which all its samples can be batched.

    Each sample is loaded once, and memory doesn't grow with the dataset. On a terminal there is a
    progress bar, if `tqdm` is installed.

    Args:
        dataset: Anything that gives samples by index or by iteration.
        limit: Read only the first `limit` samples.
        to: A target, as for `Batcher`. The report then also says what it would refuse or change,
            and the options give all batches one structure, dtype and shape.

    Returns:
        A report. Print it, or build `Batcher(**report.options)`.

    Raises:
        BatchError: `dataset` is not a dataset, its `__len__` fails, `limit` is not a positive
            integer, or `to` is no target. A sample that raises is a problem in the report.
    """
    if limit is not None:
        limit = whole_number("limit", limit, 1)
    target = None if to is None else resolve(to)
    census = Census(load(dataset, limit), sparse_as_dense=target is not None)
    fields = {field.path: summary(field) for field in listed_fields(census.root)}
    if target is None:
        problems = list(find_problems(census, own_targets(census)))
        return make_report(census.count, fields, problems, [], choose_options(census))

    advice, sample_options = advise(census, target)
    problems = [*find_problems(census, [target]), *advice.problems]
    options = as_options(census, to, advice.settings) | sample_options
    return make_report(census.count, fields, problems, advice.notes, options)
