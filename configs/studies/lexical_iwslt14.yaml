# The lexical term on the model and the training of `iwslt14_small`.
extends: [small_transformer, iwslt14_sample]
title: IWSLT14 De→En, a quarter of the corpus, lexical_ot

methods: [mle, lexical-one-sided, lexical-ot]
seeds: [1, 2, 3]

train:
  dropout: 0
  lr: 0.005
  lr-scheduler: polynomial_decay
  max-epoch: null
  max-update: 4640

average_last: 1
