"""Built and installed as users would, it runs outside the checkout."""

import os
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


def run(*command, cwd, **environment):
    own = {k: v for k, v in os.environ.items() if not k.startswith(("ANYBATCH_", "PYTHONPATH"))}
    done = subprocess.run(command, cwd=cwd, env=own | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A git repository with the files of this checkout, committed or not."""
    copy = tmp_path / "source"
    junk = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "__pycache__", "build", "site")
    shutil.copytree(ROOT, copy, ignore=junk)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Add", cwd=copy)
    return copy


def install_and_use(requirement, folder, **environment):
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    pip = [sys.executable, "-m", "pip", "--python", "env"]
    run(*pip, "install", "--no-compile", requirement, cwd=folder, **environment)
    assert "diagnose" in run(folder / "env/bin/anybatch", "--help", cwd=folder)
    result, adapters = run(folder / "env/bin/python", "-c", USE, cwd=folder).splitlines()
    assert adapters == "_presets grain jax mlx monai numpy ray torch torchio transformers"
    return result


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_wheel_built_from_the_source_archive(source, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source, ANYBATCH_REQUIRE_KERNEL="1")
    (wheel,) = source.glob("dist/*.whl")
    assert install_and_use(wheel, tmp_path) == "[[1, 0], [2, 3]] True"


def test_a_git_url_without_a_compiler(source, tmp_path):
    assert install_and_use(f"git+file://{source}", tmp_path, CC="false") == "[[1, 0], [2, 3]] False"
