#!/usr/bin/env bash
# SFOT paper, Tables 1 and 4 and Figures 3 and 4: IWSLT15 English to Vietnamese.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe sfot_iwslt15_en_vi "$@"
