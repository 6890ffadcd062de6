"""Finding the samples that won't batch, and the options that make them.

One pass loads each sample (`loading`), reads it (`reading`) and sorts each field's `values` into a
few groups, each with light specimens (`survey`). A real `Batcher` is called on those (`judge`).
Its errors become the problems of the `report` (`findings`), and its fixes the options (`advisor`).
"""

from typing import Any

from anybatch._diagnose.advisor import Advisor
from anybatch._diagnose.findings import (
    field_problems,
    item_notes,
    listed_fields,
    sample_problems,
    summary,
)
from anybatch._diagnose.loading import load
from anybatch._diagnose.reading import Reader
from anybatch._diagnose.report import Note, Report
from anybatch._diagnose.survey import Survey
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
    for_jax = to is not None and resolve(to).name == "jax"  # whose `jit` takes no per-sample list
    survey = Survey(load(dataset, limit), Reader(dense=to is not None, opens_lists=for_jax))
    advisor = Advisor(survey, to)
    report = Report()  # a constructor with arguments would be public, and so fixed for good
    report._count, report.fields, report.problems = survey.count, {}, list(sample_problems(survey))
    report.notes = []
    for field in listed_fields(survey.root):
        report.fields[field.path] = summary(field)
        report.problems += field_problems(field, advisor.verdict(field))
        report.notes += item_notes(field, advisor.verdict(field), report.fields[field.path])
    report.options, remarks = advisor.advise()
    report.problems += [remark for remark in remarks if not isinstance(remark, Note)]
    report.notes += [remark for remark in remarks if isinstance(remark, Note)]
    return report
