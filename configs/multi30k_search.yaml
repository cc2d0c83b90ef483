# The settings from which `multi30k_continued` took its own. Run `multi30k_base` first.
extends: multi30k_continuation
title: Multi30k De→En, the search for a setting

seeds: [1]
splits: [valid]

methods: [mle, mle-slow, mle-drop, rdrop, rdrop-slow, consistency, consistency-slow, teacher, sfot-kl]

method_flags:
  mle-slow: {criterion: label_smoothed_cross_entropy, lr: 0.0005}
  mle-drop: {criterion: label_smoothed_cross_entropy, dropout: 0.2}
  rdrop-slow: {criterion: consistency, ot-plan: identity, lr: 0.0005}
  consistency-slow: {criterion: consistency, lr: 0.0005}
  teacher: {criterion: consistency, ot-teacher: true}
  sfot-kl:
    criterion: sfot
    ot-features: distribution
    ot-detach-reference: true
    ot-grad-share: 0.3
    ot-rollout-share: 0.25
