"""Ending a recipe's training at a batch that runs out of memory.

fairseq would skip the batch and go on. The hungrier method would then lose its longest sentences,
and the comparison would be void. It must end at once, before a checkpoint holds the loss.
"""

import logging
import os

VARIABLE = "FAIRSEQ_OT_STOP_WHEN_OUT_OF_MEMORY"


def stop_if_asked() -> None:
    if os.environ.get(VARIABLE):
        logging.getLogger("fairseq.trainer").addFilter(_stop)


def _stop(record: logging.LogRecord) -> bool:
    if str(record.msg).startswith("attempting to recover from OOM"):
        raise SystemExit("fairseq_ot: error: a batch ran out of memory")
    return True
