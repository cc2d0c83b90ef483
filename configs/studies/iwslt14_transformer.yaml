# The terms without a rollout, on a Transformer of the Sinkhorn paper's size, for one GPU.
extends: [transformer, iwslt14_sample]
title: IWSLT14 De→En, a quarter of the corpus, transformer_iwslt_de_en

methods: [mle, sd-hidden, tfot, lexical-ot]
# As it was measured here: with no fade, and equal shares.
method_flags:
  lexical-ot: {ot-fade-updates: 0, ot-position-length: 0, ot-summary-ratio: 0}

data: {vocab_size: 8000}

# Pre-norm and a high rate, to learn in few updates.
train:
  arch: transformer_iwslt_de_en
  encoder-normalize-before: true
  decoder-normalize-before: true
  share-all-embeddings: true
  dropout: 0.3
  weight-decay: 0.0001
  clip-norm: 1
  lr: 0.0015
  lr-scheduler: polynomial_decay
  warmup-updates: 500
  max-tokens: 8192
  max-update: 3000
  save-interval: 100

# The last checkpoint, where the rate has decayed.
average_last: 1

generate:
  max-len-a: 1.5
  max-len-b: 10
  max-tokens: 20000
