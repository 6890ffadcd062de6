"""Built and installed as users would, it runs outside the checkout."""

import os
import pkgutil
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

USE = """
import importlib.resources, importlib.util, pkgutil, anybatch as ab, anybatch_adapters
assert "site-packages" in ab.__file__ and not importlib.util.find_spec("torch")
for package in (ab, anybatch_adapters):
    assert importlib.resources.files(package).joinpath("py.typed").is_file()
print(ab.batch([[1], [2, 3]], pad=True).tolist(), ab.accelerated)
print(*sorted(module.name for module in pkgutil.iter_modules(anybatch_adapters.__path__)))
"""
# torch takes seconds to import, so it is imported once, and each installation gets a fork.
IN_EACH_FOLDER = """
import os, sys, torch
example, *folders = sys.argv[1:]
for folder in folders:
    if os.fork() == 0:
        sys.path.insert(0, os.path.abspath(folder))
        exec(example, {})
        import anybatch, anybatch_adapters
        assert all(p.__file__.startswith(sys.path[0]) for p in (anybatch, anybatch_adapters))
        print(folder, anybatch.accelerated, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0, folder
"""
# The folder, what is installed, whether there is a compiler, and whether the kernel is then used.
INSTALLS = [("wheel-without", "wheel", False, True), ("git-without", "git", False, False)]
if os.environ.get("ANYBATCH_ALL_INSTALLS"):  # as `make installs` sets it
    INSTALLS += [
        ("wheel-with-cc", "wheel", True, True),
        ("sdist-with-cc", "sdist", True, True),
        ("sdist-without", "sdist", False, False),
        ("git-with-cc", "git", True, True),
    ]

needs_a_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def run(*command, cwd, **environment):
    own = {k: v for k, v in os.environ.items() if not k.startswith(("ANYBATCH_", "PYTHONPATH"))}
    done = subprocess.run(command, cwd=cwd, env=own | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository with the files of this checkout, committed or not."""
    copy = tmp_path_factory.mktemp("install") / "source"
    junk = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "__pycache__", "build", "site")
    shutil.copytree(ROOT, copy, ignore=junk)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Add", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def compiler(tmp_path_factory):
    """The system's own, told to skip optimization and the vector loops, which would take long."""
    script = tmp_path_factory.mktemp("compiler") / "cc"
    script.write_text('#!/bin/sh\nexec cc "$@" -O0 -g0 -DANYBATCH_PORTABLE\n')
    script.chmod(0o755)
    return str(script)


@pytest.fixture(scope="module")
def requirements(source, compiler):
    """What pip is given, by kind. The wheel is built from the source archive."""
    build = [sys.executable, "-m", "build", "--no-isolation"]
    run(*build, cwd=source, CC=compiler, ANYBATCH_REQUIRE_KERNEL="1")
    (wheel,), (sdist,) = source.glob("dist/*.whl"), source.glob("dist/*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+file://{source}"}


def install_and_use(requirement, folder, **environment):
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    pip = [sys.executable, "-m", "pip", "--python", "env"]
    run(*pip, "install", "--no-compile", requirement, cwd=folder, **environment)
    assert "diagnose" in run(folder / "env/bin/anybatch", "--help", cwd=folder)
    result, adapters = run(folder / "env/bin/python", "-c", USE, cwd=folder).splitlines()
    in_the_source = pkgutil.iter_modules([str(ROOT / "adapters" / "anybatch_adapters")])
    assert adapters.split() == [module.name for module in in_the_source]
    return result


@needs_a_compiler
def test_a_wheel_built_from_the_source_archive(requirements, tmp_path):
    assert install_and_use(requirements["wheel"], tmp_path) == "[[1, 0], [2, 3]] True"


def test_a_git_url_without_a_compiler(source, tmp_path):
    assert install_and_use(f"git+file://{source}", tmp_path, CC="false") == "[[1, 0], [2, 3]] False"


@needs_a_compiler
def test_each_installation_runs_the_readme_example(requirements, compiler, tmp_path):
    # Into folders, so that this environment can lend its torch and its build tools.
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    pip += ["--no-cache-dir", "--no-compile"]
    for folder, kind, has_compiler, _ in INSTALLS:
        cc = compiler if has_compiler else "false"
        run(*pip, "--target", folder, requirements[kind], cwd=tmp_path, CC=cc)
    folders = [folder for folder, *_ in INSTALLS]
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    accelerated = run(sys.executable, "-c", IN_EACH_FOLDER, example, *folders, cwd=tmp_path)
    assert accelerated.splitlines() == [f"{folder} {fast}" for folder, _, _, fast in INSTALLS]
