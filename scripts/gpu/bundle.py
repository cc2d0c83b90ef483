"""Gather what a GPU machine without a network lacks, for scripts/gpu.sh to install from.

Run it on a machine that has a package index, in an environment with fairseq-ot installed.
"""

import argparse
import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from overlay import SOURCE
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from fairseq_ot.corpora import read_lines
from fairseq_ot.errors import UserError
from fairseq_ot.installation.build import official_source
from fairseq_ot.installation.installers import find_installer

ROOT = Path(__file__).resolve().parents[2]
# Our own build needs setuptools 77, and torch 2.11 refuses 82.
TOOLS = ["setuptools>=77,<82", "pytest", "geomloss", "tqdm"]
NEVER_FETCHED = {"torch", "triton"}


@dataclass(frozen=True)
class Machine:
    python: str
    processor: str
    glibc_minor: int
    packages: dict[str, Version]

    def needs(self, requirement: Requirement, extra: str = "") -> bool:
        """Whether the requirement's marker holds there."""
        environment = {
            "python_version": self.python,
            "python_full_version": f"{self.python}.0",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": self.processor,
            "extra": extra,
        }
        return requirement.marker is None or requirement.marker.evaluate(environment)

    def has(self, requirement: Requirement) -> bool:
        name = canonicalize_name(requirement.name)
        version = self.packages.get(name)
        suits = version is not None and requirement.specifier.contains(version, prereleases=True)
        return suits or name in NEVER_FETCHED

    def pip_options(self) -> list[str]:
        tags = ["manylinux2014", *(f"manylinux_2_{n}" for n in range(17, self.glibc_minor + 1))]
        platforms = [f"--platform={tag}_{self.processor}" for tag in tags]
        return ["--only-binary=:all:", f"--python-version={self.python}", *platforms]


def pinned(lines: Iterable[str]) -> Iterator[tuple[Requirement, Version]]:
    """The lines NAME==VERSION. Others, such as comments and editable installs, are passed over."""
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        for specifier in requirement.specifier:
            if specifier.operator == "==":
                yield requirement, Version(specifier.version)


def fetch(wanted: str, machine: Machine, folder: Path) -> Path:
    """One wheel. Pure Python that is released only as source is built here."""
    with tempfile.TemporaryDirectory() as scratch:
        download = ["download", *machine.pip_options(), "--dest"]
        for action, usable in (download, "*.whl"), (["wheel", "--wheel-dir"], "*-none-any.whl"):
            command = [sys.executable, "-m", "pip", *action, scratch, "--no-deps", wanted]
            subprocess.run(command, capture_output=True, check=False)
            for wheel in Path(scratch).glob(usable):
                return Path(shutil.move(wheel, folder))
    raise UserError(
        f"found no wheel of {wanted} for Python {machine.python} on {machine.processor}; check "
        "your package index, --python and --glibc"
    )


def requirements_of(wheel: Path) -> list[Requirement]:
    folders = zipfile.Path(wheel).iterdir()
    metadata = next(folder for folder in folders if folder.name.endswith(".dist-info"))
    return list(map(Requirement, importlib.metadata.PathDistribution(metadata).requires or []))


def gather(
    wanted: list[Requirement], machine: Machine, pins: dict[str, Version], folder: Path
) -> None:
    """Fetch what `machine` lacks of `wanted` and of what they need, at the tested versions."""
    fetched: dict[str, Path] = {}
    while wanted:
        requirement = wanted.pop(0)
        name = canonicalize_name(requirement.name)
        if name in fetched or machine.has(requirement):
            continue
        is_pinned = name in pins and pins[name] in requirement.specifier
        versions = f"=={pins[name]}" if is_pinned else str(requirement.specifier)
        fetched[name] = fetch(name + versions, machine, folder)
        print(fetched[name].name, flush=True)
        extras = ["", *requirement.extras]
        wanted += [
            each
            for each in requirements_of(fetched[name])
            if any(machine.needs(each, extra) for extra in extras)
        ]


def machine_of(args: argparse.Namespace) -> Machine:
    lines = read_lines(args.have) if args.have else []
    packages = {canonicalize_name(each.name): version for each, version in pinned(lines)}
    if args.have and "torch" not in packages:
        raise UserError(
            f"{args.have} lists no torch==VERSION; make it on the GPU machine with "
            "`python -m pip list --format=freeze`"
        )
    packages.pop("pip", None)  # The bundle brings its own, which starts the installation.
    return Machine(args.python, args.processor, args.glibc, packages)


def make_bundle(args: argparse.Namespace) -> None:
    machine = machine_of(args)
    if args.out.exists():
        raise UserError(f"{args.out} exists; remove it, or give --out another folder")
    tested = pinned(read_lines(ROOT / "constraints.txt"))
    pins = {
        canonicalize_name(each.name): version for each, version in tested if machine.needs(each)
    }
    ours = map(Requirement, importlib.metadata.requires("fairseq-ot") or [])
    wanted = [*map(Requirement, ["pip", *TOOLS]), *(r for r in ours if machine.needs(r, "offline"))]
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.out.parent) as scratch:
        folder = Path(scratch, "bundle")
        folder.mkdir()
        gather(wanted, machine, pins, folder)
        installer = find_installer(Path(scratch, "log"))
        shutil.copyfile(official_source(installer, Path(scratch), print), folder / SOURCE)
        folder.rename(args.out)
    size = sum(file.stat().st_size for file in args.out.iterdir())
    print(f"{args.out} holds {size / 1e6:.0f} MB. Copy it with the clone, and run scripts/gpu.sh.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    pythons = [f"3.{minor}" for minor in range(10, 15)]
    add("--python", required=True, choices=pythons, help="the GPU machine's version")
    add("--have", type=Path, metavar="FILE", help="its `pip list --format=freeze`, to leave out")
    add("--processor", default="x86_64", choices=["x86_64", "aarch64"], help="default: x86_64")
    add("--glibc", type=int, default=28, metavar="N", help="its glibc is 2.N (default: 28)")
    add("--out", type=Path, default=ROOT / "gpu-bundle", help="default: gpu-bundle in the clone")
    try:
        make_bundle(parser.parse_args())
    except (UserError, OSError) as error:
        sys.exit(f"bundle.py: error: {error}")


if __name__ == "__main__":
    main()
