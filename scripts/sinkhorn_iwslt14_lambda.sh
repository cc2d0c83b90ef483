#!/usr/bin/env bash
# Sinkhorn paper, Table 5: the sweep over λ on IWSLT14 German to English.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe sinkhorn_iwslt14_lambda "$@"
