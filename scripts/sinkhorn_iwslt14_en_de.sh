#!/usr/bin/env bash
# Sinkhorn paper, Tables 1 and 4 (divergence against distance): IWSLT14 English to German.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe sinkhorn_iwslt14_en_de "$@"
