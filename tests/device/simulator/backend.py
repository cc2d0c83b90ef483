"""Build backend.cpp, once for each torch, and load it."""

import ctypes
import hashlib
import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

from fairseq_ot.files import atomic_path

SOURCE = Path(__file__).with_name("backend.cpp")


def register_backend():
    assert "torch" not in sys.modules, "torch looks for its CUDA hooks only once"
    torch = importlib.metadata.distribution("torch")
    home = Path(torch.locate_file("torch"))
    digest = hashlib.sha256(f"{home} {torch.version}".encode() + SOURCE.read_bytes()).hexdigest()
    library = SOURCE.parent / "__pycache__" / f"backend-{digest[:12]}.so"
    if not library.exists():
        compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC", SOURCE]
        linked = [f"-L{home / 'lib'}", f"-Wl,-rpath,{home / 'lib'}", "-ltorch_cpu", "-lc10"]
        with atomic_path(library) as partial:
            subprocess.run([*compiler, f"-I{home / 'include'}", *linked, "-o", partial], check=True)
    ctypes.CDLL(str(library))
