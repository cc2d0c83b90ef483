#!/usr/bin/env bash
# SFOT paper, Figures 5 and 6: unconditional generation on EMNLP2017 News.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe sfot_emnlp2017_news "$@"
