# Three more epochs from the models of `multi30k_base`, with the schedule started again.
# They are looked for under runs/ in the working directory.
extends: multi30k

finetune_from: runs/multi30k_base/models/mle/seed-{seed}/checkpoints/checkpoint_last.pt
average_last: 2

train:
  lr: 0.002
  lr-scheduler: polynomial_decay
  warmup-updates: 100
  total-num-update: 1125
  max-epoch: 3

generate:
  # The best of 1, 1.5, 2 and 3 for the starting model of seed 1, on valid.
  lenpen: 1.5
