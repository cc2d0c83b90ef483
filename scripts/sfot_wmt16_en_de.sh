#!/usr/bin/env bash
# SFOT paper, Table 2: WMT16 English to German.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe sfot_wmt16_en_de "$@"
