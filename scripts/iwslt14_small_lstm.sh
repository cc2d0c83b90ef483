#!/usr/bin/env bash
# The SFOT paper's comparison, on a quarter of IWSLT14, for two cores.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe iwslt14_small_lstm "$@"
