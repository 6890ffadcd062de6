"""The `anybatch` command."""

import argparse
import inspect
import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial, reduce
from importlib import import_module
from typing import Any, NoReturn, TextIO

from anybatch._diagnose import diagnose
from anybatch._diagnose.report import as_json
from anybatch._errors import BatchError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"anybatch: {' '.join(message.split())}\n")  # one line, without the usage


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, which takes over the standard output of this process.

    Args:
        arguments: By default, those of the command line.

    Returns:
        The exit status: 1 if the dataset has problems, else 0. Bad usage exits with 2.
    """
    parser = _parser()
    given = parser.parse_args(arguments)
    with _own_stdout() as stdout, redirect_stdout(sys.stderr):
        try:
            report = diagnose(_dataset(given.dataset), limit=given.limit, to=given.to)
        except BatchError as error:
            parser.error(str(error))
        text = json.dumps(as_json(report)) if given.json else str(report)
        print(text, file=stdout)
    return 1 if report.problems else 0


def _own_stdout() -> TextIO:
    """Return the standard output, and send all else that is written to it to standard error.

    What a dataset, its subprocesses or its C code print must not spoil the JSON. That is never
    undone, as buffers are flushed and handlers run at exit.
    """
    sys.stdout.flush()
    own = os.dup(1)
    os.dup2(2, 1)
    return open(own, "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)


def _parser() -> _Parser:
    parser = _Parser(prog="anybatch", description="Turn samples into batches.")
    summary = "find the odd samples of a dataset, and the options that batch it"
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser(
        "diagnose",
        help=summary,
        description=f"{summary.capitalize()}.",
        epilog="Exit status: 0 without problems, 1 with problems, 2 for bad usage.",
    )
    command.add_argument(
        "dataset",
        metavar="package.module:dataset",
        help="a dataset, or a function or class that makes one without arguments",
    )
    command.add_argument("--limit", type=int, metavar="N", help="read only the first N samples")
    command.add_argument("--to", metavar="TARGET", help="also check for a target, such as jax")
    command.add_argument("--json", action="store_true", help="print the report as JSON")
    return parser


def _dataset(name: str) -> Any:
    """Import the dataset that `package.module:dataset` names, or make it."""
    module, _, attribute = name.partition(":")
    if not (module and attribute):
        raise BatchError(f"name the dataset as package.module:dataset, not as {name!r}")
    sys.path.insert(0, os.getcwd())  # as `python -m` does, and a console script doesn't
    try:
        found: Any = reduce(getattr, attribute.split("."), import_module(module))
        # A dataset may be callable too, so only functions and classes are called.
        is_factory = inspect.isroutine(found) or isinstance(found, type | partial)
        return found() if is_factory else found
    except (Exception, SystemExit) as error:  # a training script may exit when imported
        raise BatchError(f"can't load {name}: {type(error).__name__}: {error}") from error


if __name__ == "__main__":
    sys.exit(main())
