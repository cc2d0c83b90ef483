# Every method for three more epochs from the models of `multi30k_base`, on three seeds, with the
# schedule started again. Run that first. It is looked for under runs/ in the working directory.
extends: multi30k
title: Multi30k De→En, converged models continued with each method

finetune_from: runs/multi30k_base/models/mle/seed-{seed}/checkpoints/checkpoint_last.pt
average_last: 2
seeds: [1, 2, 3]
methods: [mle, tfot, sfot-c, sd-hidden, consistency, rdrop]

train:
  # The control's better rate of this and 0.002, on valid.
  lr: 0.0005
  lr-scheduler: polynomial_decay
  warmup-updates: 100
  total-num-update: 1125
  max-epoch: 3

generate:
  # The best of 1, 1.5, 2 and 3 for the starting model of seed 1, on valid.
  lenpen: 1.5
