import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A working directory with what a user of e3b0636 has, and below it those of later ones."""
    shutil.unpack_archive(Path(__file__).with_name("e3b0636.tar.xz"), tmp_path)
    for release in ("346dad1", "a4cd2db"):
        shutil.unpack_archive(Path(__file__).with_name(f"{release}.tar.xz"), tmp_path / release)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
