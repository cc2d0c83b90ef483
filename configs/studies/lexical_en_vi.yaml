# Another corpus that had no part in choosing the defaults of lexical_ot.
extends: small_transformer
title: 10,000 IWSLT15 En→Vi pairs, lexical_ot

data: {corpus: iwslt15, source: en, target: vi, references: tokenized, max_train: 10000}
methods: [mle, lexical-ot]

train:
  dropout: 0.2
  lr: 0.005
  lr-scheduler: polynomial_decay
  max-epoch: null
  max-update: 4000

average_last: 1
