# Does the term damage a trained model? Run `lexical_tanaka` first. Its model is looked for under
# runs/ in the working directory.
extends: lexical_tanaka
title: Tanaka En→Ja, a trained model continued with lexical_ot

finetune_from: runs/lexical_tanaka/models/mle/seed-{seed}/checkpoints/checkpoint_last.pt
methods: [mle, lexical-ot, lexical-full]
seeds: [1]

method_flags:
  lexical-full: {criterion: lexical_ot, ot-finetune-share: 0}

descriptions:
  lexical-full: The lexical term at the weight that it has from scratch.

train: {lr: 0.0005, warmup-updates: 20, max-update: 200}
