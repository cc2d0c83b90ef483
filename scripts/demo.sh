#!/usr/bin/env bash
# The whole job on the built-in synthetic corpus. Arguments go to `fairseq-ot demo`.
# shellcheck source=scripts/recipe.sh
source "$(dirname "$0")/recipe.sh"
exec fairseq-ot demo --out "$ROOT/runs/demo" "$@"
