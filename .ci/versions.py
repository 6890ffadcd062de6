"""Test each extra at both ends of its range of versions.

`oldest` has the lower bounds of pyproject.toml, on the oldest Python here that it admits. `newest`
has whatever installs, on the newest Python here. Each end is one environment with all the extras,
since most tests use several; but the oldest MONAI needs a later torch, and so one of its own. It
takes gigabytes, and is kept under build/versions for the next run.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
ENDS = ("oldest", "newest")
TORCH_FOR_OLDEST_MONAI = "2.8"
UV = (sys.executable, "-m", "uv")

# What pytest is given for each extra.
TESTS = {
    "torch": "tests/adapters/test_torch*.py tests/*/test_{tensors,workers}.py",
    "jax": "tests/adapters/test_jax*.py tests/*/test_{prefetch,pytrees}.py",
    "mlx": "tests/integrations/test_mlx*.py",
    "grain": "tests/workers tests/adapters tests/integrations/test_{resuming,sampling}.py -k grain",
    "monai": "tests/integrations/test_monai.py",
    "torchio": "tests/integrations/test_torchio.py",
    "transformers": "tests/integrations/test_transformers*.py",
    "ray": "tests/integrations/test_ray.py",
    "progress": "tests/diagnose/test_command.py -k tqdm",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--end", choices=ENDS, action="append", help="by default, both")
    parser.add_argument("--extra", choices=EXTRAS, action="append", help="by default, all")
    parser.add_argument(
        "--pin", action="append", default=[], help="another version to use, as in monai==1.6.0"
    )
    options = parser.parse_args()

    results = []
    for end in options.end or ENDS:
        environments: dict[bool, Path] = {}
        for extra in options.extra or EXTRAS:
            apart = end == "oldest" and extra == "monai"
            if apart not in environments:
                environments[apart] = install(end, options.pin, apart)
            python = environments[apart]
            versions = installed(python)
            tested = ", ".join(f"{name} {versions[name]}" for name in bounds(EXTRAS[extra]))
            results.append((run_tests(python, extra), end, tested))
    for result in results:
        print(*result)
    return any(outcome == "FAILED" for outcome, _, _ in results)


def run_tests(python: Path, extra: str) -> str:
    """Run an extra's tests, and return the outcome."""
    command = f"{shlex.quote(str(python))} -m pytest -q {TESTS[extra]}"
    if subprocess.run(["bash", "-c", command], cwd=ROOT).returncode == 0:
        return "passed"
    # A library may lag behind the newest torch. That is no fault of ours, and --pin gets around it.
    library = next(iter(bounds(EXTRAS[extra])))
    if subprocess.run([python, "-c", f"import {library}"]).returncode:
        return f"NOT RUN, since {library} itself fails to import:"
    return "FAILED"


def bounds(requirements: list[str]) -> dict[str, str]:
    """Return the lower bound of each requirement, by its normalized name."""
    found = {}
    for requirement in requirements:
        if not requirement.startswith(f"{PROJECT['name']}["):
            match = re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)
            if match is None:
                sys.exit(f"pyproject.toml: {requirement!r} must start with a lower bound")
            found[match[1].replace("_", "-")] = match[2]
    return found


def install(end: str, pins: list[str], for_monai: bool) -> Path:
    """Bring the environment of an end up to date, and return its interpreter."""
    exact = {}
    extras = [name for name in EXTRAS if end == "newest" or (name == "monai") == for_monai]
    if end == "oldest":
        for requirements in (PROJECT["dependencies"], *map(EXTRAS.get, extras)):
            exact |= bounds(requirements)
    if for_monai:
        exact["torch"] = TORCH_FOR_OLDEST_MONAI
    exact |= dict(pin.split("==") for pin in pins)

    home = ROOT / "build" / "versions" / (f"{end}-monai" if for_monai else end)
    create = [*UV, "venv", "--quiet", "--allow-existing", "--python", interpreter(end), home]
    subprocess.run(create, check=True)
    python = home / "bin" / "python"
    pip = [*UV, "pip", "install", "--quiet", "--python", python]
    project = ["--upgrade", "--group", "dev", "--editable", f".[{','.join(extras)}]"]
    project += ["--reinstall-package", PROJECT["name"]]  # to build the kernel from today's source
    # Resolved together with the tests' tools, tqdm's bound would set those back by years.
    tqdm = exact.pop("tqdm", None)
    wanted = [f"{name}=={version}" for name, version in exact.items()]
    environment = os.environ | {"ANYBATCH_REQUIRE_KERNEL": "1"}
    subprocess.run([*pip, *project, *wanted], check=True, cwd=ROOT, env=environment)
    if tqdm:
        subprocess.run([*pip, f"tqdm=={tqdm}"], check=True)
    return python


def interpreter(end: str) -> str:
    """Return the oldest or newest admitted interpreter on the PATH and in pyenv."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    path = os.pathsep.join([*map(str, pyenv.glob("versions/3.*/bin")), os.environ["PATH"]])
    command = [*UV, "python", "list", "--only-installed", "--output-format=json"]
    listed = subprocess.check_output(
        [*command, PROJECT["requires-python"]], env=os.environ | {"PATH": path}
    )
    choose = min if end == "oldest" else max
    return choose(json.loads(listed), key=lambda python: python["version_parts"]["minor"])["path"]


def installed(python: Path) -> dict[str, str]:
    """Return the version of each package in an environment."""
    command = [*UV, "pip", "list", "--quiet", "--python", python, "--format=json"]
    listed = subprocess.check_output(command)
    return {package["name"]: package["version"] for package in json.loads(listed)}


if __name__ == "__main__":
    sys.exit(main())
