"""From the official source release to a cached wheel of the repaired fairseq."""

import hashlib
import os
import shlex
import shutil
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from fairseq_ot.errors import UserError
from fairseq_ot.files import atomic_path, cache_dir
from fairseq_ot.installation import repairs
from fairseq_ot.installation.environment import installed_version
from fairseq_ot.installation.installers import Installer

SOURCE_VERSION = "0.12.2"
SOURCE_NAME = f"fairseq-{SOURCE_VERSION}.tar.gz"
SOURCE_SHA256 = "34f1b18426bf3844714534162f065ab733e049597476daa35fffb4d06a92b524"
SOURCE_MAX_BYTES = 16 * 2**20


def repaired_wheel(installer: Installer, archive: Path | None, say: Callable[[str], None]) -> Path:
    """The wheel for this interpreter: from the cache, or built from `archive` or a download."""
    folder = cache_dir() / "wheels" / _build_tag()
    for wheel in folder.glob("fairseq-*.whl"):
        say(f"Using the cached {wheel}")
        return wheel
    if problem := compiler_problem():
        raise UserError(problem)
    with tempfile.TemporaryDirectory(prefix="fairseq-ot-") as name:
        scratch = Path(name)
        source = _unpack(archive or official_source(installer, scratch, say), scratch)
        repairs.repair(source)
        say("Building the repaired fairseq (about a minute)")
        installer.build_wheel(source, scratch / "wheel", isolated=not _has_build_tools())
        built = next((scratch / "wheel").glob("fairseq-*.whl"))
        with atomic_path(folder / built.name) as partial:
            shutil.copyfile(built, partial)
    return folder / built.name


def check_archive(archive: Path) -> None:
    """Refuse anything but the official source release."""
    if not archive.is_file():
        raise UserError(f"{archive} is not a file; pass the path of {SOURCE_NAME}")
    if not _is_official(archive):
        raise UserError(
            f"{archive} is not the official {SOURCE_NAME} (sha256 {SOURCE_SHA256}); fetch it with "
            f"`pip download --no-deps --no-binary fairseq fairseq=={SOURCE_VERSION}`"
        )


def compiler_problem() -> str | None:
    """What is missing to compile fairseq's extensions, with the cure; None if nothing is."""
    for variable, language, default in (("CXX", "C++", "c++"), ("CC", "C", "cc")):
        command = os.environ.get(variable) or sysconfig.get_config_var(variable) or default
        program = shlex.split(command)[0]
        if shutil.which(program) is None:
            return (
                f"building fairseq needs a {language} compiler, and `{program}` was not found; "
                f"install one (`apt install g++`, `xcode-select --install`) or set {variable}"
            )
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "building fairseq needs Python's headers; install them (`apt install python3-dev`)"
    return None


def _is_official(archive: Path) -> bool:
    return (
        archive.is_file()
        and archive.stat().st_size <= SOURCE_MAX_BYTES
        and hashlib.sha256(archive.read_bytes()).hexdigest() == SOURCE_SHA256
    )


def official_source(installer: Installer, scratch: Path, say: Callable[[str], None]) -> Path:
    """fairseq's source archive in the cache, downloaded by way of `scratch` if need be."""
    cached = cache_dir() / SOURCE_NAME
    if not _is_official(cached):
        say(f"Downloading {SOURCE_NAME} from your package index")
        fetched = scratch / SOURCE_NAME
        installer.download_source("fairseq", SOURCE_VERSION, SOURCE_SHA256, fetched)
        check_archive(fetched)
        with atomic_path(cached) as partial:
            shutil.copyfile(fetched, partial)
    return cached


def _unpack(archive: Path, folder: Path) -> Path:
    with tarfile.open(archive) as tar:
        # The hash vouches for the members. Pythons before 3.10.12 have no filters.
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)
    return folder / f"fairseq-{SOURCE_VERSION}"


def _major(distribution: str) -> int:
    return int((installed_version(distribution) or "0").split(".")[0])


def _has_build_tools() -> bool:
    """Whether the build can use this environment's tools, and so needs no index."""
    return _major("setuptools") >= 71 and _major("cython") >= 3 and _major("numpy") >= 1


def _build_tag() -> str:
    """Everything that a built wheel depends on."""
    interpreter = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
    return f"{interpreter}-numpy{_major('numpy')}-{repairs.fingerprint()}"
