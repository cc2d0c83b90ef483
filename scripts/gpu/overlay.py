"""An environment of our own that sees this interpreter's packages, and leaves them alone."""

import site
import sys
import sysconfig
import venv
from pathlib import Path

SOURCE = "fairseq-0.12.2.tar.gz"


def make_overlay(folder: Path) -> Path:
    """Returns its interpreter. --system-site-packages would miss a torch that is in a venv."""
    venv.create(folder, clear=True, symlinks=True)
    places = {"base": str(folder), "platbase": str(folder)}
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", places))
    theirs = [*site.getsitepackages(), site.getusersitepackages()]
    lines = (f"import site; site.addsitedir({path!r})\n" for path in sys.path if path in theirs)
    (packages / "machine.pth").write_text("".join(lines), encoding="utf-8")
    return folder / "bin" / "python"


def install_commands(python: Path, bundle: Path, project: Path) -> list[list[object]]:
    """The bundle's wheels, this project and the repaired fairseq, all without an index."""
    (pip,) = bundle.glob("pip-*.whl")  # pip runs from inside its own wheel.
    install = ["install", "--no-index", "--no-deps", "--no-compile", "--no-build-isolation"]
    return [
        [python, pip / "pip", *install, *sorted(bundle.glob("*.whl"))],
        [python, "-m", "pip", *install, "--editable", project],
        [python, "-m", "fairseq_ot", "setup", "--force", "--archive", bundle / SOURCE],
    ]
