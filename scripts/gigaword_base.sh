#!/usr/bin/env bash
# A converged model of 10,000 Gigaword pairs. Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe gigaword_base "$@"
