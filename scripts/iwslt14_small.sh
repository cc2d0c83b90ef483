#!/usr/bin/env bash
# The Sinkhorn paper's comparison and lexical_ot, on a quarter of IWSLT14, for two cores.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe iwslt14_small "$@"
