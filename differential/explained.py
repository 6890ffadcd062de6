"""The differences from the release that are meant. They are counted, and don't fail the run.

To add one, write a function that recognizes just that `compare.Difference`, with the reason as
its docstring, and list it in `EXPLAINED`. `cases.draw(difference.seed)` gives the case.
"""


def another_fault_first(difference):
    """The batch has several faults, and another of them is reported first."""
    if not difference.kind.startswith("error: "):
        return False
    # One error that blames other samples is no other fault, though a subset might give it.
    other_fault = difference.kind != "error: samples"
    return other_fault and difference.new in difference.errors_of_parts


def other_wording(difference):
    """The same error, for the same field and samples, has another text."""
    return difference.kind == "message: text"


EXPLAINED = [another_fault_first, other_wording]


def reason_for(difference):
    """Return why a difference is meant, or `None`."""
    return next((applies.__doc__ for applies in EXPLAINED if applies(difference)), None)
