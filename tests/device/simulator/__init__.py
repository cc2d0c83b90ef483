"""A CUDA device simulated on a CPU build of torch.

Its tensors say `cuda:0` and keep their numbers on the host. So Python and ATen take their CUDA
branches, CUDA's autocast applies, and mixing devices raises. Launches and host waits are counted.
It captures and replays graphs. It knows nothing of speed, streams, cuDNN, NCCL or a second GPU.

Importing this package changes torch for good, and must come before torch's own import:

    python -m pytest -p tests.device.simulator tests/device
"""

import os

from tests.device.simulator.backend import register_backend

os.environ["TRITON_INTERPRET"] = "1"
register_backend()

from tests.device.simulator.patches import install  # noqa: E402

install()
