import pytest
from fairseq import metrics


@pytest.fixture(autouse=True)
def fresh_meters():
    """They hold the measurements of the OT term, and `fairseq-train` starts without any."""
    metrics.reset()
