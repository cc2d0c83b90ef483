# The converged models that `multi30k_continued` starts from.
extends: multi30k
title: Multi30k De→En, MLE to convergence

methods: [mle]
seeds: [1, 2, 3]
splits: [valid]

train:
  max-epoch: 24
  lr-scheduler: polynomial_decay
  total-num-update: 9000
