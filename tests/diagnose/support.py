"""What the tests of diagnose share."""

import itertools


def blamed(report):
    return [(problem.path, problem.samples) for problem in report.problems]


def with_odd(usual, odd, count=20):
    """Samples whose field `x` is `usual`, but for those in `odd`."""
    return [{"x": odd.get(index, usual), "y": index} for index in range(count)]


def pasted(report):
    """The `Batcher` that the printed code of a report makes."""
    text = str(report)
    namespace = {}
    exec(text[text.index("from anybatch import") :], namespace)
    return namespace["collate"]


def subsets(samples):
    for size in range(1, len(samples) + 1):
        yield from map(list, itertools.combinations(samples, size))
