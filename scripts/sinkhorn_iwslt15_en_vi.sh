#!/usr/bin/env bash
# Sinkhorn paper, Table 1: IWSLT15 English to Vietnamese.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe sinkhorn_iwslt15_en_vi "$@"
