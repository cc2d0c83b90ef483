#!/usr/bin/env bash
# Runs the tests on another torch than the pinned one, with its own Triton: by default the oldest
# that pyproject.toml allows. Too slow for CI. Arguments go to pytest.
# TORCH is the version, and VENV the environment's folder. PYTHON must suit that torch.
set -euo pipefail
cd "$(dirname "$0")/.."
torch=${TORCH:-$(sed -n 's/.*"torch>=\([0-9.]*\)".*/\1/p' pyproject.toml)}
venv=${VENV:-$PWD/.venv-torch$torch}
if [[ ! -x $venv/bin/uv ]]; then
  "${PYTHON:-python3}" -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet uv
fi
"$venv/bin/uv" pip install --quiet --python "$venv/bin/python" "torch==$torch" -e '.[dev,offline]'
export PATH=$venv/bin:$PATH
if ! python -c 'import transformers; assert transformers.is_torch_available()' 2>/dev/null; then
  uv pip install --quiet --python "$venv/bin/python" 'transformers<5'
fi
fairseq-ot setup
fairseq-ot doctor
python -m pytest "$@"
