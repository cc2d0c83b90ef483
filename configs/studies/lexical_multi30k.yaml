# A corpus that had no part in choosing the defaults of lexical_ot.
extends: multi30k
title: Multi30k De→En, lexical_ot

methods: [mle, lexical-ot]

train:
  lr: 0.005
  lr-scheduler: polynomial_decay
  max-epoch: null
  max-update: 5000

average_last: 1
