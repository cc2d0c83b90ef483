#!/usr/bin/env bash
# Run the GPU tests and benchmarks, and write one JSON file: see docs/gpu.md, or --help.
# PYTHON names the interpreter that has torch; by default it is the active environment's if that has
# fairseq-ot, or else .venv's, or else the one on the PATH. Nothing is installed into it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=$(command -v python || echo python3)
if [[ -x $root/.venv/bin/python ]] && ! fairseq-ot path &>/dev/null; then
  python=$root/.venv/bin/python
fi
exec "${PYTHON:-$python}" "$root/scripts/gpu/check.py" "$@"
