"""Getting a version of anybatch, and running it in a process of its own."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent


class Version:
    """A running version. Ask all versions before taking an answer, and they work at once."""

    def __init__(self, process):
        self._process = process

    def ask(self, job, arguments):
        """Start a function of this package, such as `"jobs:outcome"`, on each argument."""
        pickle.dump((job, arguments), self._process.stdin)
        self._process.stdin.flush()

    def answers(self):
        if not self._process.stdout.peek(1):
            sys.exit(f"{self._process.args[-1]} ended with status {self._process.wait()}")
        return pickle.load(self._process.stdout)


@contextmanager
def running(folder):
    """Yield the version in a folder."""
    command = [sys.executable, "-m", "differential.serve", folder]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as process:
        yield Version(process)


@contextmanager
def folder_of(name):
    """Yield an existing folder as it is, or else a commit, unpacked and with its kernel built."""
    if Path(name).is_dir():
        yield Path(name).resolve()
        return
    with TemporaryDirectory(prefix="anybatch-") as folder:
        archive = Path(folder, "source.tar")
        subprocess.run(["git", "archive", "--output", archive, name], cwd=ROOT, check=True)
        subprocess.run(["tar", "-xf", archive], cwd=folder, check=True)
        build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
        environment = os.environ | {"ANYBATCH_REQUIRE_KERNEL": "1"}
        subprocess.run(build, cwd=folder, env=environment, check=True)
        yield Path(folder).resolve()
