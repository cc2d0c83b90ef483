# The News sweep at a size for one CPU core: 10,000 sentences and a small model.
extends: sfot_emnlp2017_news
title: EMNLP2017 News, 10,000 sentences, small LSTM language model

notes:
  size: >-
    This is a twentieth of the paper's training text, with a small model and 2,000 samples at each
    temperature. BLEU and Self-BLEU depend on the sizes of the sets: do not compare their levels
    with the paper's.

data: {max_train: 10000}

train:
  decoder-embed-dim: 128
  decoder-hidden-size: 128
  decoder-out-embed-dim: 128
  dropout: 0.1
  lr: 0.007
  batch-size: 32
  max-epoch: 4
  log-interval: 20
  num-workers: 0

sample:
  count: 2000
  inverse_temperatures: [0.9, 1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 4]
