#!/usr/bin/env bash
# Each method on headlines, after gigaword_base.sh. Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe gigaword_continued "$@"
