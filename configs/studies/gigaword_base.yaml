# The models that `gigaword_continued` starts from.
extends: small_transformer
title: 10,000 Gigaword pairs, MLE to convergence

data:
  corpus: gigaword
  source: en
  target: en
  references: tokenized
  max_train: 10000
  max_valid: 1000

methods: [mle]
seeds: [1, 2, 3]
splits: [valid]

train:
  max-epoch: 30
  patience: 2

score: {metrics: [rouge]}
