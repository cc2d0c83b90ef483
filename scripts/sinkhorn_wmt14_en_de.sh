#!/usr/bin/env bash
# Sinkhorn paper, Table 2: WMT14 English to German.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe sinkhorn_wmt14_en_de "$@"
