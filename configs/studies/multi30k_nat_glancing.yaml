# The strongest control that we have: distilled targets, and glancing while each method continues.
# Run `multi30k_nat_distilled` first. It is looked for under runs/ in the working directory.
extends: multi30k_nat_distilled
title: Multi30k De→En in one decoding pass, with distillation and glancing

finetune_from: runs/multi30k_nat_distilled/first-stage/seed-{seed}/checkpoints/checkpoint_last.pt
first_stage: null
train: {glancing: 0.5}

method_flags:
  # `nat_loss` cannot glance. With all of the loss cross-entropy, ours is the same otherwise.
  nat: {criterion: order_agnostic, ot-ce-share: 1}

descriptions:
  nat: Cross-entropy at each position, with glancing.
