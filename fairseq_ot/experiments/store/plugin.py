"""The recipe key `user_dir`: the user's own fairseq plugin, loaded beside ours.

fairseq takes one `--user-dir`. So a run folder holds a copy of the plugin, and next to it a small
package that loads both. Neither names a path, so a moved folder still decodes.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from fairseq_ot.errors import UserError
from fairseq_ot.files import atomic_path

LOADER = "fairseq_ot_loader"
MAX_BYTES = 50_000_000

_LOADER_CODE = '''\
"""Written by `fairseq-ot run`. As fairseq's --user-dir, it loads fairseq_ot and your plugin."""

from argparse import Namespace
from pathlib import Path

from fairseq.utils import import_user_module

import fairseq_ot

import_user_module(Namespace(user_dir=str(Path(__file__).parent.parent / {name!r})))
'''


def install(source: Path, home: Path) -> None:
    """Make `home` hold the loader and today's copy of the plugin in `source`."""
    files = _checked_files(source)
    with atomic_path(home) as scratch:
        for path in files:
            copy = scratch / path.relative_to(source.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        (scratch / LOADER).mkdir()
        code = _LOADER_CODE.format(name=source.name)
        (scratch / LOADER / "__init__.py").write_text(code, encoding="utf-8")
        if home.exists():
            shutil.rmtree(home)


def installed_copy(home: Path) -> Path | None:
    return next((path for path in home.glob("*") if path.is_dir() and path.name != LOADER), None)


def code_hash(plugin: Path) -> str:
    """Of its Python files' names and contents."""
    digest = hashlib.sha256()
    for path in sorted(path for path in _files(plugin) if path.suffix == ".py"):
        digest.update(os.fsencode(path.relative_to(plugin)) + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()


def first_change(source: Path, copy: Path) -> Path | None:
    """A Python file that differs between the two, or a file of data that their code names."""
    _checked_files(source)
    sides = [{path.relative_to(root): path for path in _files(root)} for root in (source, copy)]
    code = b"".join(path.read_bytes() for path in sides[0].values() if path.suffix == ".py")
    for name in sorted(sides[0] | sides[1]):
        if name.suffix == ".py" or os.fsencode(name.name) in code:
            now, then = (side[name].read_bytes() if name in side else None for side in sides)
            if now != then:
                return source / name
    return None


def _checked_files(source: Path) -> list[Path]:
    if not any((source / name).exists() for name in ("__init__.py", "models", "tasks")):
        raise UserError(
            f"user_dir: {source} is not a folder with an __init__.py; name the folder that you "
            "would give to fairseq's --user-dir"
        )
    if source.name in ("fairseq", "fairseq_ot", LOADER) or "." in source.name:
        raise UserError(
            f"user_dir: a plugin cannot be imported under the name {source.name}; rename its "
            "folder (fairseq_ot itself is always loaded)"
        )
    files, size = [], 0
    for path in _files(source):
        files.append(path)
        size += path.stat().st_size
        if size > MAX_BYTES:
            raise UserError(
                f"user_dir: {source} holds over {MAX_BYTES // 10**6} MB, and is copied into the "
                "run folder; move data and checkpoints out of it"
            )
    return files


def _files(plugin: Path) -> Iterator[Path]:
    """All but hidden files, caches and run folders."""
    for parent, folders, names in os.walk(plugin, followlinks=True):
        if "run.json" in names and ".lock" in names:
            folders.clear()
            continue
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        paths = (Path(parent, name) for name in names if name[0] != ".")
        yield from (path for path in paths if path.is_file())
