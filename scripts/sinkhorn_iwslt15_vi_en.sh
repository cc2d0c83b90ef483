#!/usr/bin/env bash
# Sinkhorn paper, Table 1: IWSLT15 Vietnamese to English.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe sinkhorn_iwslt15_vi_en "$@"
