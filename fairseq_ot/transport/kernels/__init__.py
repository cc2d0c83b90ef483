"""The fast paths, and the choice between them."""


def describe_backends() -> dict[str, str]:
    """Which path runs on each kind of device, and why."""
    return {"cpu": "PyTorch", "cuda": "PyTorch"}
