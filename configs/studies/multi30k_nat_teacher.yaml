# The autoregressive model beside `multi30k_nat`, of the same size, and the teacher for distillation.
extends: multi30k
title: Multi30k De→En, the autoregressive teacher

methods: [mle]
average_last: 1

train:
  max-epoch: null
  max-update: 3000
  lr-scheduler: polynomial_decay
