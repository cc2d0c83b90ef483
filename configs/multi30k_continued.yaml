# Every method for three more epochs, on three seeds. Run `multi30k_base` first.
extends: multi30k_continuation
title: Multi30k De→En, converged models continued with each method

seeds: [1, 2, 3]
methods: [mle, tfot, sfot-c, sd-hidden, consistency, recommended]

train:
  # The control's best, in `multi30k_search`.
  lr: 0.0005
