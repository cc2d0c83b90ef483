"""Let torch's safe loader open fairseq checkpoints.

Since 2.6, `torch.load` unpickles only listed types. A checkpoint holds its arguments as a
Namespace, numpy values when it was trained with `--eval-bleu`, and meters when it comes from
fairseq 0.9 or older. None of these runs code on loading, so the safety check stays on.

`fairseq-ot setup` copies this file into the repaired fairseq, whose checkpoints must open without
the plugin, so it imports nothing of ours.
"""

import argparse
import sys
from typing import Any

import numpy as np
import torch


def allow_checkpoint_globals() -> None:
    """Add the types that fairseq checkpoints hold to torch's allow-list."""
    if torch.__version__ < (2, 6):  # type: ignore[operator]
        return
    allowed: list[Any] = [argparse.Namespace, np.ndarray, np.dtype]
    allowed += [type(np.dtype(code)) for code in "?bhilqBHILQefd"]
    for value in (np.zeros(0), np.float64(0)):
        rebuild: Any = value.__reduce__()[0]
        # numpy 1 and numpy 2 pickle the same function under different names.
        for module in ("numpy.core.multiarray", "numpy._core.multiarray"):
            allowed.append((rebuild, f"{module}.{rebuild.__name__}"))
    meters = sys.modules.get("fairseq.logging.meters")
    for name in ("AverageMeter", "StopwatchMeter", "TimeMeter"):
        # fairseq takes seconds to import, and a reader without it needs only the attributes.
        meter = getattr(meters, name, argparse.Namespace)
        allowed += [(meter, f"fairseq.meters.{name}"), (meter, f"fairseq.logging.meters.{name}")]
    torch.serialization.add_safe_globals(allowed)
