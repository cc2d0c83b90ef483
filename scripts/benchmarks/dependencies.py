"""What the tools' dependencies add to an installation that only trains.

    python scripts/benchmarks/dependencies.py

Sizes are those of this environment. The time is the CPU time of pip, installing the same versions
from downloaded wheels into a scratch folder. It needs Python 3.11 or later.
"""

import resource
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import tomllib
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

TRAINING = ("fairseq", "numpy", "omegaconf", "torch", "wrapt")


def with_requirements(names):
    found, waiting = set(), [Requirement(name) for name in names]
    while waiting:
        wanted = waiting.pop()
        if (name := canonicalize_name(wanted.name)) not in found:
            found.add(name)
            needs = map(Requirement, distribution(name).requires or ())
            waiting += (
                each for each in needs if not each.marker or each.marker.evaluate({"extra": ""})
            )
    return found


def megabytes(name):
    paths = (file.locate() for file in distribution(name).files)
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6


def seconds_to_install(names):
    pins = [f"{name}=={distribution(name).version}" for name in names]
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, *pins], check=True)
        local = ["--no-deps", "--no-index", "--find-links", folder, "--target", f"{folder}/site"]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([*pip, "install", *local, *pins], check=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    training = with_requirements(TRAINING)
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    tools = with_requirements(project["dependencies"]) - training
    for title, names in ("Training needs", training), ("The tools add", tools):
        sizes = {name: megabytes(name) for name in names}
        largest = ", ".join(f"{n} {sizes[n]:.0f}" for n in sorted(sizes, key=sizes.get)[:-6:-1])
        print(f"{title} {len(names)} packages and {sum(sizes.values()):.0f} MB ({largest})")
    print(f"Installing the tools' takes {seconds_to_install(tools):.0f} s of CPU time")
