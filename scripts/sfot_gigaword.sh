#!/usr/bin/env bash
# SFOT paper, Table 5: headlines for 200,000 Gigaword pairs.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe sfot_gigaword "$@"
