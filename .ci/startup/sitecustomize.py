"""Makes the Python processes of `.ci/run` start and end sooner.

The checks start many short processes that import torch and fairseq. With the default settings,
the garbage collector walks those modules' objects many times as they load, and again at exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
