#!/usr/bin/env bash
# Installs every dependency at the oldest version that pyproject.toml allows, into an environment of
# its own, and runs the quick tests. Too slow for CI. Arguments go to pytest in place of --quick.
# VENV is the environment's folder. PYTHON must have wheels of those versions: 3.10 or 3.11.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=${VENV:-$PWD/.venv-floors}
if [[ ! -x $venv/bin/uv ]]; then
  "${PYTHON:-python3}" -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet uv
fi
export PATH=$venv/bin:$PATH

# "name[extra]>=1.2,<2" becomes "name==1.2", so a floor that cannot be installed fails too.
# omegaconf's floor is for those who bring a stock fairseq; our build needs a newer one.
sed -n '/^dependencies/,/^dev /p' pyproject.toml | grep -oE '"[^" ]+>=[0-9.]+' |
  sed -E 's/"|\[.*\]//g; s/>=/==/; /^omegaconf/d' >"$venv/floors.txt"
uv pip install --quiet --python "$venv/bin/python" --constraint "$venv/floors.txt" \
  -e '.[dev,offline,parquet]'
fairseq-ot setup
# Installing fairseq must not have raised any of them.
uv pip install --python "$venv/bin/python" --check --requirement "$venv/floors.txt"
fairseq-ot doctor
python -m pytest "${@:---quick}"
