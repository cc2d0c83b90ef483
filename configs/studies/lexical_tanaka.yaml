# The lexical term between languages whose word orders differ.
# Give --data-dir a folder with the files of odashi/small_parallel_enja, packed with gzip.
extends: small_transformer
title: Tanaka En→Ja, small Transformer

data:
  source: en
  target: ja
  train: [train.en.gz, train.ja.gz]
  valid: [dev.en.gz, dev.ja.gz]
  test: [test.en.gz, test.ja.gz]
  references: tokenized

methods: [mle, lexical-one-sided, lexical-ot]
seeds: [1, 2, 3]

train:
  dropout: 0.1
  lr: 0.005
  lr-scheduler: polynomial_decay
  max-epoch: null
  max-update: 2400

average_last: 1
