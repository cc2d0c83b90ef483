# What happens to the Multi30k model when the OT term is strong enough to matter.
extends: multi30k
title: Multi30k De→En, stronger OT terms

notes:
  untuned: Each setting is a first guess, so the test set is left unseen.

methods: [mle, sfot-through, sd-strong, sd-centred]
splits: [valid]

method_flags:
  sd-strong: {criterion: sinkhorn_divergence, ot-weight: 1, ot-reduction: token}
  sd-centred: {criterion: sinkhorn_divergence, ot-grad-share: 0.1, ot-center: true}
  sfot-through:
    criterion: sfot
    ot-grad-share: 0.1
    ot-center: true
    ot-straight-through: true
    ot-rollout-share: 0.25
