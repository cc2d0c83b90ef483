import os
from pathlib import Path

import pytest

# Tests run in parallel, and so do the processes that they start: one thread each.
os.environ.setdefault("OMP_NUM_THREADS", "1")

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def corpora():
    """The folder of real corpus samples, which may not be redistributed with the project."""
    folder = Path(os.environ.get("FAIRSEQ_OT_TEST_CORPORA", ROOT.parent / "shared" / "corpora"))
    if not folder.is_dir():
        message = f"no corpus samples in {folder}; set FAIRSEQ_OT_TEST_CORPORA"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)
    return folder
