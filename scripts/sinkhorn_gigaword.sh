#!/usr/bin/env bash
# Sinkhorn paper, Table 3: headlines for English Gigaword.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe sinkhorn_gigaword "$@"
