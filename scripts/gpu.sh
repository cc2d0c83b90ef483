#!/usr/bin/env bash
# Run the GPU tests and benchmarks. Those of fairseq_ot.transport need only torch and Triton:
# nothing is installed or built. Set PYTHON to choose the interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-$(command -v python || echo python3)}
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"
unset TRITON_INTERPRET FAIRSEQ_OT_NO_KERNELS

"$python" - <<'PYTHON'
import importlib.util
import sys

cure = "set PYTHON to an interpreter with a CUDA build of torch and with triton"
for name in "torch", "triton":
    if importlib.util.find_spec(name) is None:
        sys.exit(f"{sys.executable} has no {name}; {cure}")

import torch

if not torch.cuda.is_available():
    sys.exit(f"torch {torch.__version__} sees no CUDA device; on a machine with one, {cure}")
PYTHON

"$python" tests/transport/gpu_checks.py -v
"$python" scripts/benchmarks/gpu_losses.py
