#!/usr/bin/env bash
# Makes .venv with the tested versions and the repaired fairseq; does nothing if it is up to date.
# Other scripts source this file, which sets ROOT and puts .venv first on PATH.
# PYTHON chooses the interpreter (3.10 to 3.14). UV_TORCH_BACKEND, such as cu126, chooses the build
# of torch; by default it is one that this machine's driver and GPUs can run.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Everything that the environment is built from, the checkout's place included.
environment_inputs() {
  echo "$ROOT"
  find "$ROOT/fairseq_ot" \( -name '*.c' -o -name '*.h' -o -name '*.cpp' \) -print0 |
    LC_ALL=C sort -z | xargs -0 cat "$ROOT"/{pyproject.toml,setup.py,constraints.txt} \
      "$ROOT"/fairseq_ot/installation/{repairs.py,_checkpoint_globals.py}
}

# Installs torch if the default build would not do, and prints the pins for everything else.
install_torch() {
  local venv=$1 backend torch
  "$venv/bin/python" -m pip install --quiet -c "$ROOT/constraints.txt" wrapt >&2  # for the next line
  backend=${UV_TORCH_BACKEND:-$(cd "$ROOT" && "$venv/bin/python" -m fairseq_ot.installation.gpus)}
  if [[ -z $backend ]]; then
    cat "$ROOT/constraints.txt"
    return
  fi
  torch=$(grep '^torch==' "$ROOT/constraints.txt")
  if [[ $backend == cu118 ]]; then torch='torch>=2.4'; fi  # those builds end before our pin
  echo "Installing torch's $backend build" >&2
  "$venv/bin/python" -m pip install --quiet -c "$ROOT/constraints.txt" uv >&2
  "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --reinstall-package torch \
    --torch-backend "$backend" "$torch" >&2
  grep -vE '^(torch|triton)==' "$ROOT/constraints.txt"
}

make_environment() {
  local python=${PYTHON:-python3} venv=$ROOT/.venv stamp
  stamp=$(environment_inputs | cksum)
  if [[ -n ${PYTHON:-} && -x $venv/bin/python && $("$python" -V) != "$("$venv/bin/python" -V)" ]]; then
    echo "setup.sh: error: $venv has another Python than $python; delete it, or unset PYTHON" >&2
    exit 1
  fi
  if [[ -f $venv/stamp && $(<"$venv/stamp") == "$stamp" ]]; then return; fi
  if ! "$python" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 14))'; then
    echo "setup.sh: error: $python is not Python 3.10 to 3.14; set PYTHON to one that is" >&2
    exit 1
  fi
  echo "Installing into $venv (a few minutes, once)" >&2
  # A moved or copied environment is made anew, since its commands still run the old one's Python.
  if [[ -f $venv/stamp ]] && ! grep -qsF "$venv/bin/python" "$venv/bin/pip"; then
    "$python" -m venv --clear "$venv"
  fi
  [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
  install_torch "$venv" >"$venv/constraints.txt"
  (cd "$ROOT" && "$venv/bin/python" -m pip install --quiet --no-compile \
    -c "$venv/constraints.txt" -e '.[dev,offline]') >&2
  # pip would compile the modules on one core. This uses them all, while fairseq is built.
  # It leaves out what is large and seldom imported.
  "$venv/bin/python" -m compileall -qq -j0 -x 'site-packages/(.*/tests|transformers/models)/' \
    "$venv/lib" >/dev/null 2>&1 &
  "$venv/bin/fairseq-ot" setup --force >&2
  wait $! || true  # some packages ship files for other versions of Python
  echo "$stamp" >"$venv/stamp"
}

make_environment
export PATH=$ROOT/.venv/bin:$PATH
