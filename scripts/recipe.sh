# shellcheck shell=bash
# Sourced by the scripts that run recipes. They use the active environment if it has fairseq-ot,
# with whatever torch that holds. Otherwise, or if PYTHON is set, they make and use .venv.
set -euo pipefail
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

if [[ -n ${PYTHON:-} || $(command -v fairseq-ot) -ef $ROOT/.venv/bin/fairseq-ot ]] ||
  ! fairseq-ot path &>/dev/null; then
  # shellcheck source=scripts/setup.sh
  source "$ROOT/scripts/setup.sh"
fi

# run_recipe NAME [ARGUMENT...] runs a built-in recipe into runs/NAME, unless --out is given.
# A smoke run has its own folder, since it would stand in the way of the real one.
run_recipe() {
  local name=$1 out=$ROOT/runs/$1
  shift
  if [[ " $* " == *" --smoke "* ]]; then out+=-smoke; fi
  exec fairseq-ot run "$name" --out "$out" "$@"
}
