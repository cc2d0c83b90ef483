# The lexical term on summaries, where most of the source has no word in the target.
extends: gigaword_base
title: 10,000 Gigaword pairs, small Transformer

methods: [mle, lexical-one-sided, lexical-ot]
splits: [valid, test]

train:
  dropout: 0.3
  lr: 0.005
  lr-scheduler: polynomial_decay
  max-epoch: null
  patience: null
  max-update: 5000

average_last: 1
