#!/usr/bin/env bash
# Converged Multi30k models, on a CPU. Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe multi30k_base "$@"
