#!/usr/bin/env bash
# Run the GPU tests and benchmarks, and write one JSON file: see docs/gpu.md, or --help.
# PYTHON names the interpreter that has torch; by default it is .venv's, if there is one, or else
# the one on the PATH. Nothing is installed into it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-$(command -v "$root/.venv/bin/python" || command -v python || echo python3)}
exec "$python" "$root/scripts/gpu/check.py" "$@"
