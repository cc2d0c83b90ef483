import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A working directory with what a user of e3b0636 has, and below it what one of 346dad1 has."""
    shutil.unpack_archive(Path(__file__).with_name("e3b0636.tar.xz"), tmp_path)
    shutil.unpack_archive(Path(__file__).with_name("346dad1.tar.xz"), tmp_path / "346dad1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
