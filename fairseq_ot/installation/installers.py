"""pip and uv behind one interface. Each reads the user's own index settings."""

import importlib.util
import re
import shutil
import subprocess
import sys
import sysconfig
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_ot.errors import UserError


@dataclass(frozen=True)
class Installer:
    """A package installer that appends all that it prints to `log`."""

    command: Sequence[str]
    log: Path

    def download_source(self, name: str, version: str, sha256: str, target: Path) -> None:
        """Save a project's source archive as `target`, in a scratch folder of its own."""
        raise NotImplementedError

    def build_wheel(self, source: Path, folder: Path, *, isolated: bool) -> None:
        """Build a source tree into `folder`, with fetched build tools if `isolated`."""
        raise NotImplementedError

    def install(self, wheel: Path, name: str) -> None:
        """Install a wheel with its dependencies, in place of any `name` that is there."""
        raise NotImplementedError

    def _run(self, job: str, *arguments: str | Path) -> None:
        with self.log.open("a", encoding="utf-8") as log:
            status = subprocess.call(
                [*self.command, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        if status != 0:
            raise self._failure(job)

    def _failure(self, job: str) -> UserError:
        cure = {
            "download": "check your package index, or pass a copy of the source with --archive",
            "build": "check the C++ compiler and that your package index can be reached",
            "install": "check your package index and that this environment is writable",
        }[job]
        return UserError(f"could not {job} fairseq: {cure} (details in {self.log})")


class Pip(Installer):
    def download_source(self, name: str, version: str, sha256: str, target: Path) -> None:
        # pip runs an archive's setup.py to read its metadata, so it must check the hash first.
        wanted = target.with_name("requirements.txt")
        wanted.write_text(f"{name}=={version} --hash=sha256:{sha256}\n", encoding="utf-8")
        options = ("--no-deps", "--no-binary", name, "--dest")
        self._run("download", "download", *options, target.parent, "--requirement", wanted)
        next(target.parent.glob(f"{name}-{version}.*")).replace(target)

    def build_wheel(self, source: Path, folder: Path, *, isolated: bool) -> None:
        options = [] if isolated else ["--no-build-isolation"]
        self._run("build", "wheel", "--no-deps", *options, "--wheel-dir", folder, source)

    def install(self, wheel: Path, name: str) -> None:
        # Dependencies first, so that a failure there leaves the old fairseq in place. The second
        # call mends a damaged copy of the same version, which the first one skips.
        already_there = importlib.util.find_spec(name) is not None
        self._run("install", "install", wheel)
        if already_there:
            self._run("install", "install", "--force-reinstall", "--no-deps", wheel)


class Uv(Installer):
    def download_source(self, name: str, version: str, sha256: str, target: Path) -> None:
        # uv has no download command, but its lock file says where its index keeps the archive.
        wanted, lock = target.with_name("requirements.txt"), target.with_name("pylock.toml")
        wanted.write_text(f"{name}=={version}\n", encoding="utf-8")
        options = ("--no-deps", "--python", sys.executable, "--output-file")
        self._run("download", "pip", "compile", *options, lock, wanted)
        found = re.search(r'sdist = \{[^}]*?(url|path) = "(.+?)"', lock.read_text(encoding="utf-8"))
        if found is None:
            raise self._failure("download")
        url = found[2] if found[1] == "url" else (lock.parent / found[2]).as_uri()
        try:
            with urllib.request.urlopen(url, timeout=120) as response, target.open("wb") as file:
                shutil.copyfileobj(response, file)
        except OSError as error:
            with self.log.open("a", encoding="utf-8") as log:
                print(error, file=log)
            raise self._failure("download") from error

    def build_wheel(self, source: Path, folder: Path, *, isolated: bool) -> None:
        options = ["--python", sys.executable, *([] if isolated else ["--no-build-isolation"])]
        self._run("build", "build", "--wheel", *options, "--out-dir", folder, source)

    def install(self, wheel: Path, name: str) -> None:
        options = ("--python", sys.executable, "--reinstall-package", name)
        self._run("install", "pip", "install", *options, wheel)


def find_installer(log: Path) -> Installer:
    """This environment's pip, or else uv, or else the pip that ships with Python."""
    if importlib.util.find_spec("pip") is not None:
        return Pip([sys.executable, "-m", "pip"], log)
    if uv := shutil.which("uv") or shutil.which("uv", path=sysconfig.get_path("scripts")):
        return Uv([uv], log)
    for wheel in Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled").glob("pip-*.whl"):
        return Pip([sys.executable, str(wheel / "pip")], log)
    raise UserError("neither pip nor uv was found; put uv on PATH or install pip")
