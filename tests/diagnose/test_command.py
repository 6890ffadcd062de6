import json
import os
import subprocess
import sys
import tomllib

import pytest

import anybatch as ab
from tests.support import ROOT

DATASETS = """
import atexit, os, subprocess, sys

import numpy as np

print("noise from the import")
clean = [{"tokens": np.ones(1 + i % 7)} for i in range(20)]
odd = [{"label": np.ones(3 if i == 12 else 4)} for i in range(20)]
number = 3

def make():
    return odd

def needs(root):
    return odd

class Odd:
    def __len__(self):
        return len(odd)

    def __getitem__(self, index):
        return odd[index]

    def __call__(self):
        raise AssertionError("a dataset that is callable must not be called")

instance = Odd()

class Exits(Odd):
    def __getitem__(self, index):
        return sys.exit() if index == 5 else odd[0]

def noisy():
    subprocess.run([sys.executable, "-c", "print('from a child')"])
    os.write(1, b"from C")
    atexit.register(print, "at exit")
    return odd
"""
MODULE = ("-m", "anybatch")


@pytest.fixture
def run(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "data.py").write_text(DATASETS)
    (tmp_path / "project" / "broken.py").write_text("raise RuntimeError('two\\nlines')")

    def run(*arguments, start=MODULE, stderr=subprocess.PIPE):
        command = [sys.executable, *start, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=stderr, text=True, timeout=60
        )

    return run


def test_a_clean_dataset_exits_with_0_and_no_bar(run):
    done = run("diagnose", "project.data:clean")
    assert done.returncode == 0
    assert done.stdout.startswith("20 samples, 0 problems")
    assert '"tokens": Pad(axes=0)' in done.stdout
    assert done.stderr == "noise from the import\n"


@pytest.mark.parametrize("name", ["odd", "make", "Odd", "instance"])
def test_problems_exit_with_1(run, name):
    done = run("diagnose", f"project.data:{name}")
    assert done.returncode == 1
    assert "'label' has size 3 on axis 0, where most have 4 (sample 12)" in done.stdout


def test_limit(run):
    done = run("diagnose", "project.data:odd", "--limit", "12")
    assert done.returncode == 0
    assert done.stdout.startswith("12 samples")


def test_json(run):
    done = run("diagnose", "project.data:odd", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert report["samples"] == 20
    assert report["fields"]["label"]["min_shape"] == [3]
    assert [(p["path"], p["samples"]) for p in report["problems"]] == [("label", [12])]
    assert eval(report["options"]["rules"]["label"], vars(ab).copy()) == ab.Pad(axes=0)


def test_a_target(run):
    done = run("diagnose", "project.data:clean", "--to", "numpy", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 0
    assert [note["path"] for note in report["notes"]] == ["tokens", ""]
    assert report["options"] == {
        "to": "numpy",
        "rules": {"tokens": "Pad(axes=0, size=7, mask=True)"},
        "row_mask": "real",
    }


def test_nothing_that_the_dataset_prints_spoils_the_json(run):
    done = run("diagnose", "project.data:noisy", "--json")
    assert json.loads(done.stdout)["samples"] == 20
    assert all(noise in done.stderr for noise in ("from a child", "from C", "at exit"))


def test_a_sample_that_exits_is_a_problem(run):
    done = run("diagnose", "project.data:Exits")
    assert done.returncode == 1
    assert "raises SystemExit on loading (sample 5)" in done.stdout


def test_the_console_script_imports_from_the_current_folder(run):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    module, function = project["scripts"]["anybatch"].split(":")
    # As for a script, -P leaves the current folder off the path.
    script = f"import sys, {module}; sys.exit({module}.{function}())"
    done = run("diagnose", "project.data:odd", start=("-P", "-c", script))
    assert done.returncode == 1
    assert "sample 12" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("", "required"),
        ("diagnose", "required"),
        ("diagnose project.data", "package.module:dataset"),
        ("diagnose nowhere:data", "No module named 'nowhere'"),
        ("diagnose project.broken:data", "RuntimeError: two lines"),
        ("diagnose project.data:absent", "no attribute 'absent'"),
        ("diagnose project.data:needs", "'root'"),
        ("diagnose project.data:number", "indexable or iterable"),
        ("diagnose project.data:odd --limit 0", "limit must be at least 1"),
        ("diagnose project.data:odd --limit many", "--limit"),
    ],
)
def test_bad_usage_exits_with_2_and_one_line(run, arguments, says):
    done = run(*arguments.split())
    (line,) = done.stderr.removeprefix("noise from the import\n").splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert line.startswith("anybatch: ")
    assert says in line


@pytest.mark.parametrize("installed", [True, False])
def test_a_terminal_gets_a_bar_if_tqdm_is_installed(run, installed):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    if installed:
        pytest.importorskip("tqdm")
    without = "import sys; sys.modules['tqdm'] = None; import anybatch.__main__ as m; m.main()"
    screen, terminal = pty.openpty()
    try:
        termios.tcsetwinsize(terminal, (24, 80))
        start = MODULE if installed else ("-c", without)
        done = run("diagnose", "project.data:clean", start=start, stderr=terminal)
        os.write(terminal, b"end")
        shown = b""
        while not shown.endswith(b"end"):
            shown += os.read(screen, 4096)
    finally:
        os.close(screen)
        os.close(terminal)
    assert done.stdout.startswith("20 samples")
    assert (b"0/20" in shown) == installed


def test_nothing_heavy_is_imported_off_a_terminal(run):
    script = "import sys, anybatch; anybatch.diagnose([1]); print(*sys.modules)"
    modules = run(start=("-c", script)).stdout.split()
    assert "anybatch" in modules
    assert not {"tqdm", "torch", "jax"}.intersection(modules)
