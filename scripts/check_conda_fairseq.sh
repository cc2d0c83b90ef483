#!/usr/bin/env bash
# Tests the plugin on a fairseq that we did not repair: conda-forge's 0.12.3, on Python 3.10.
# Too slow for CI. Needs micromamba, mamba or conda. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
conda=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "check_conda_fairseq.sh: error: no micromamba, mamba or conda on PATH; install one" >&2
  exit 1
}
prefix=$PWD/.venv-conda
if [[ ! -x $prefix/bin/fairseq-train ]]; then
  # Under numpy 2, its language-modelling task fails with or without the plugin.
  "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    fairseq=0.12.3 pytorch-cpu 'numpy<2' pip
fi
"$prefix/bin/python" -m pip install --quiet --editable . pytest pot 'numpy<2'
"$prefix/bin/fairseq-ot" setup
"$prefix/bin/fairseq-ot" doctor
"$prefix/bin/python" -m pytest tests/{criterions,decoding,models,schedules,test_package.py} "$@"
"$prefix/bin/fairseq-ot" run demo --smoke --methods mle sfot-c --out "$(mktemp -d)"
