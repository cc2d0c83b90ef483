#!/usr/bin/env bash
# Stronger OT terms on Multi30k, on a CPU. Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe multi30k_stronger "$@"
