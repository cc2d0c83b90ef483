#!/usr/bin/env bash
# SFOT paper, Tables 1 and 4: IWSLT15 Vietnamese to English.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe sfot_iwslt15_vi_en "$@"
