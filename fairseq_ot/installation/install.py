"""`fairseq-ot setup`: put the repaired fairseq into this environment."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from fairseq_ot.errors import UserError
from fairseq_ot.files import cache_dir
from fairseq_ot.installation.build import check_archive, repaired_wheel
from fairseq_ot.installation.diagnosis import check_fairseq
from fairseq_ot.installation.environment import UV_SYNC_WARNING, fairseq_version, made_by_uv
from fairseq_ot.installation.installers import Uv, find_installer
from fairseq_ot.installation.repairs import REPAIRED_VERSION, is_earlier_build


def install_fairseq(archive: Path | None, *, force: bool, say: Callable[[str], None]) -> None:
    """Install fairseq, unless one is there already. `force` replaces any; ours is upgraded."""
    if archive is not None:
        check_archive(archive)
    version = fairseq_version()
    if version is not None and is_earlier_build(version):
        say(f"Upgrading fairseq {version} to {REPAIRED_VERSION}")
    elif version is not None and not force:
        say(f"fairseq {_require_working_fairseq()}")
        say("It was left alone; --force replaces it.")
        return
    cache_dir().mkdir(parents=True, exist_ok=True)
    with FileLock(cache_dir() / "setup.lock"):
        log = cache_dir() / "setup.log"
        log.write_text("", encoding="utf-8")
        installer = find_installer(log)
        wheel = repaired_wheel(installer, archive, say)
        say(f"Installing {wheel.name}")
        installer.install(wheel, "fairseq")
    _require_working_fairseq()
    if made_by_uv() or isinstance(installer, Uv):
        say(f"Warning: {UV_SYNC_WARNING}.")
    say("fairseq is ready. Try `fairseq-ot demo --out runs/demo`.")


def _require_working_fairseq() -> str:
    finding = check_fairseq()
    if not finding.healthy:
        raise UserError(f"fairseq {finding.text}")
    return finding.text
