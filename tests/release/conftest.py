import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A working directory with what a user of the release has: data, checkpoints, a run folder."""
    shutil.unpack_archive(Path(__file__).with_name("e3b0636.tar.xz"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
