# shellcheck shell=bash
# Sourced by each experiment's script.
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

# run_recipe NAME [ARGUMENT...] runs configs/NAME.yaml into runs/NAME, unless --out is given.
# A smoke run has its own folder, since it would stand in the way of the real one.
run_recipe() {
  local name=$1 out=$ROOT/runs/$1
  shift
  if [[ " $* " == *" --smoke "* ]]; then out+=-smoke; fi
  exec fairseq-ot run "$ROOT/configs/$name.yaml" --out "$out" "$@"
}
