#!/usr/bin/env bash
# Compiles the GPU kernels for sm_70 to sm_90 with the Triton of each torch that we allow, and prints
# each one's registers and spills. Needs no GPU. Too slow for CI.
# Usage: scripts/check_triton.sh [--all] [TRITON_VERSION...]
# Each Triton compiles six of the 24 tile kernels, one for each card, and a strip kernel for each
# method. The next Triton takes others.
# With --all, it compiles every kernel for every card. TRITONS names a folder to keep them in.
# shellcheck source=scripts/recipe.sh
source "$(dirname "$0")/recipe.sh"

# torch:     2.4   2.5   2.6   2.7   2.8   2.9   2.10-1 2.12-3 2.14  2.15-6
versions=(3.0.0 3.1.0 3.2.0 3.3.1 3.4.0 3.5.1 3.6.0 3.7.1 3.8.0 3.9.0)
cards=(70 75 80 86 89 90)
all=
if [[ ${1:-} == --all ]]; then all=1 && shift; fi
if (($#)); then versions=("$@"); fi

kernels=() strips=()
for cost in cosine sqeuclidean euclidean given; do
  for tile in 32 64 128; do kernels+=({sinkhorn,ipot}/"$cost/$tile"); done
  for width in 128 256 512 1024 2048 4096; do strips+=({sinkhorn,unbalanced,ipot}/"$cost/w$width"); done
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
status=0 turn=0
for version in "${versions[@]}"; do
  echo "== Triton $version"
  folder=${TRITONS:-$work}/triton-$version
  [[ -d $folder ]] || python -m pip install --quiet --no-deps --target "$folder" "triton==$version"
  wanted=()
  for place in "${!cards[@]}"; do
    if [[ $all ]]; then
      wanted+=("${kernels[@]/%//${cards[place]}}" "${strips[@]/%//${cards[place]}}")
    else
      wanted+=("${kernels[turn % 4 * 6 + (place + turn) % 6]}/${cards[place]}")
      if ((place % 2 == turn % 2)); then
        wanted+=("${strips[(turn * 7 % 24) * 3 + place / 2]}/${cards[place]}")
      fi
    fi
  done
  turn=$((turn + 1))
  if ! PYTHONPATH=$folder:$ROOT TRITON_CACHE_DIR=$work/cache TRITON_INTERPRET=0 \
    python "$ROOT/tests/transport/compile_ahead.py" "${wanted[@]}" 2>"$work/errors"; then
    tail -n 5 "$work/errors"
    echo "check_triton.sh: error: Triton $version cannot compile the kernels" >&2
    status=1
  fi
done
exit $status
