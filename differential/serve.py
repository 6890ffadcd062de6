"""One version's process: `python -m differential.serve FOLDER` answers pickled requests."""

import gc
import pickle
import sys
import warnings
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name


def serve(folder):
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    sys.path[:0] = [str(folder), str(folder / "adapters")]
    for name in ("anybatch", "anybatch_adapters"):
        if not Path(import_module(name).__file__).is_relative_to(folder):
            sys.exit(f"{folder} has no {name}")
    kernel = "with" if import_module("anybatch").accelerated else "without"
    print(f"{folder}: {kernel} the kernel")
    import_module("differential.jobs")
    warnings.simplefilter("ignore")  # an outcome records those of its call
    gc.freeze()  # or each full collection would visit all that the frameworks imported
    while sys.stdin.buffer.peek(1):
        name, arguments = pickle.load(sys.stdin.buffer)
        job = resolve_name(f"differential.{name}")
        pickle.dump(list(map(job, arguments)), answers)
        answers.flush()


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
