#!/usr/bin/env bash
# Installs the committed HEAD as users do, outside the checkout, and runs the demo each time.
# Too slow for CI. Usage: scripts/check_install.sh [wheel] [git] [uv]; all three by default.
#   wheel  a built wheel with pip; fairseq is downloaded and built
#   git    a git+file:// URL with the `offline` extra; fairseq is built from a local archive, no index
#   uv     a built wheel in an environment that uv made; fairseq is downloaded and built by uv
# PYTHON chooses the interpreter. CHECK_COMMAND replaces the demo, such as "doctor".
set -euo pipefail

ROOT=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
python=${PYTHON:-python3}
# Only torch is pinned: the rest shows that the package's own ranges resolve to something that works.
torch=$(grep '^torch==' "$ROOT/constraints.txt")
"$python" -m venv tools
tools/bin/pip install --quiet build uv
PATH=$PATH:$work/tools/bin

wheel() {
  if [[ ! -d dist ]]; then
    git clone --quiet "$ROOT" clone
    tools/bin/python -m build --outdir dist clone >build.log 2>&1
  fi
  echo dist/*.whl
}

for route in ${*:-wheel git uv}; do
  echo "== $route"
  export FAIRSEQ_OT_CACHE=$work/$route-cache
  bin=$work/$route/bin
  case $route in
    wheel)
      "$python" -m venv "$route"
      "$bin/pip" install --quiet "$torch" "$(wheel)"
      "$bin/fairseq-ot" setup
      "$bin/pip" check
      ;;
    git)
      "$python" -m venv "$route"
      "$bin/pip" install --quiet "$torch" "git+file://$ROOT"
      "$bin/pip" install --quiet "fairseq-ot[offline]"  # installed already: this adds the extra
      "$bin/pip" download --quiet --no-deps --no-binary fairseq fairseq==0.12.2
      PIP_NO_INDEX=1 "$bin/fairseq-ot" setup --archive fairseq-0.12.2.tar.gz
      "$bin/pip" check
      ;;
    uv)
      uv venv --quiet --python "$python" "$route"
      uv pip install --quiet --python "$bin/python" "$torch" "$(wheel)"
      "$bin/fairseq-ot" setup
      uv pip check --python "$bin/python"
      ;;
    *)
      echo "check_install.sh: error: no route $route; choose wheel, git or uv" >&2
      exit 2
      ;;
  esac
  "$bin/fairseq-ot" doctor
  # shellcheck disable=SC2086
  "$bin/fairseq-ot" ${CHECK_COMMAND:-demo --out $route-demo}
  rm -rf "$route"
done
