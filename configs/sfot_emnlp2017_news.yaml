# SFOT paper, Figures 5 and 6: unconditional generation on EMNLP2017 News.
title: EMNLP2017 News, LSTM language model

notes:
  model: >-
    The paper gives λ = 1, β = 0.1 and scheduled sampling at a ratio of 0.3, which we read as the
    share of reference tokens in the rollout. The model and its training are our choices.
  paper: >-
    The paper has curves and no table for this task. Its best inverse temperatures, read on the
    test set, are 1.5 for MLE and 1.4 for SFOT.

methods: [mle, sfot-c]
method_flags:
  sfot-c: {ot-weight: 1, ot-order-weight: 0.1, ot-reference-share: 0.3}

data: {corpus: emnlp2017_news, target: en, subwords: none, references: tokenized, max_train: 200000}

train:
  arch: lstm_lm
  decoder-embed-dim: 512
  decoder-hidden-size: 512
  decoder-out-embed-dim: 512
  dropout: 0.3
  sample-break-mode: eos
  optimizer: adam
  lr: 0.001
  clip-norm: 5
  batch-size: 64
  max-epoch: 20
  log-interval: 100

sample:
  count: 10000
  max_length: 60
  inverse_temperatures: [0.9, 1, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.8, 2, 3, 4]
  # Sample files of other systems become labelled points: {LeakGAN: samples/leakgan.txt}
  other_systems: {}

smoke:
  train: {decoder-embed-dim: 32, decoder-hidden-size: 32, decoder-out-embed-dim: 32, batch-size: 16}
  sample: {inverse_temperatures: [1, 1.5, 4]}
