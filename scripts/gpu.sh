#!/usr/bin/env bash
# Run the GPU tests and benchmarks. Those of fairseq_ot.transport need only torch and Triton:
# nothing is installed or built. PYTHON names the interpreter; by default it is .venv's, if there
# is one, or else the one on the PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-$(command -v .venv/bin/python || command -v python || echo python3)}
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
if "$python" -c "import fairseq, pytest" 2>/dev/null; then
    "$python" -m pytest -m gpu tests/criterions
else
    echo "The criterions' GPU tests are left out, since $python lacks pytest or a working fairseq."
fi
"$python" scripts/benchmarks/gpu_losses.py
