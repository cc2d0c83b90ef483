#!/usr/bin/env bash
# The News sweep at a size for one CPU core: 10,000 sentences and a small model.
# Arguments go to `fairseq-ot run`.
source "$(dirname "$0")/recipe.sh"
run_recipe sfot_emnlp2017_news_small "$@"
