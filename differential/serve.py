"""One version's process: `python -m differential.serve FOLDER` answers pickled requests."""

import gc
import pickle
import sys
import warnings
from importlib import import_module
from pathlib import Path


def serve(folder):
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    sys.path[:0] = [str(folder), str(folder / "adapters")]
    for name in ("anybatch", "anybatch_adapters"):
        if not Path(import_module(name).__file__).is_relative_to(folder):
            sys.exit(f"{folder} has no {name}")
    kernel = "with" if import_module("anybatch").accelerated else "without"
    print(f"{folder}: {kernel} the kernel")
    jobs = import_module("differential.jobs")
    warnings.simplefilter("ignore")  # an outcome records those of its call
    gc.freeze()  # or each full collection would visit all that the frameworks imported
    while sys.stdin.buffer.peek(1):
        job, seeds = pickle.load(sys.stdin.buffer)
        pickle.dump([getattr(jobs, job)(seed) for seed in seeds], answers)
        answers.flush()


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
