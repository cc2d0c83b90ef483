# Every setting that was tried for `multi30k_continued`. Run `multi30k_base` first.
extends: multi30k_continuation
title: Multi30k De→En, the search for a setting

seeds: [1]
splits: [valid]

methods: [mle]

method_flags:
  mle-slow: {criterion: label_smoothed_cross_entropy, lr: 0.0005}
  mle-drop: {criterion: label_smoothed_cross_entropy, dropout: 0.2}
  mle-slow-drop: {criterion: label_smoothed_cross_entropy, lr: 0.0005, dropout: 0.2}
  words-alone: {criterion: consistency, ot-weight: 0, ot-word-dropout: 0.1}
  rdrop: {criterion: consistency, ot-plan: identity, ot-weight: 2.5}
  two-pass-words: {criterion: consistency, ot-weight: 1, ot-word-dropout: 0.1}
  teacher: {criterion: consistency, ot-weight: 1, ot-teacher: true}
  sfot-kl:
    criterion: sfot
    ot-features: distribution
    ot-detach-reference: true
    ot-grad-share: 0.3
    ot-rollout-share: 0.25
