# What `multi30k_continued` recommends, unchanged, and unbalanced OT. Run `gigaword_base` first.
# Its model is looked for under runs/ in the working directory.
extends: gigaword_base
title: 10,000 Gigaword pairs, a converged model continued with each method

notes:
  untuned: No setting was chosen on this corpus.

finetune_from: runs/gigaword_base/models/mle/seed-{seed}/checkpoints/checkpoint_best.pt
average_last: 2
splits: [valid, test]

methods: [mle, rdrop, sd-centred, sd-unbalanced]

method_flags:
  sd-centred: {criterion: sinkhorn_divergence, ot-grad-share: 0.1, ot-center: true}
  sd-unbalanced:
    criterion: sinkhorn_divergence
    ot-grad-share: 0.1
    ot-center: true
    ot-unbalanced: 0.5

controls: {sd-unbalanced: sd-centred}
descriptions:
  sd-centred: Adds the Sinkhorn divergence between centred states, at a tenth of the gradient.
  sd-unbalanced: The same as sd-centred, but source words may go unmatched.

train:
  lr: 0.0005
  lr-scheduler: polynomial_decay
  warmup-updates: 100
  total-num-update: 909
  max-epoch: 3
  patience: null
