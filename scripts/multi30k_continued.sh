#!/usr/bin/env bash
# Three seeds of each method, after multi30k_base.sh. Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe multi30k_continued "$@"
