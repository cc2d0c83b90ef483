# What `fairseq-ot demo` runs.
extends: small_transformer
title: Demo on a synthetic German→English corpus
notes:
  synthetic: >-
    The corpus is synthetic: it comes from a small grammar. These scores show that each method
    trains and translates, not which is better on real text.

data:
  corpus: synthetic
  source: de
  target: en
  subwords: none
  max_valid: 100
  max_test: 300

methods: [mle, tfot, sfot-c, sd-hidden]
splits: [test]

# The measurements' interval and, for --methods, the baselines' schedules, shortened to this run.
method_flags:
  tfot: {ot-diagnostics-interval: 60}
  sfot-c: {ot-diagnostics-interval: 60}
  sd-hidden: {ot-diagnostics-interval: 60}
  scheduled_sampling: {ss-k: 60}
  mixer: {mixer-start-update: 150, mixer-interval: 30}

train:
  encoder-embed-dim: 64
  decoder-embed-dim: 64
  encoder-ffn-embed-dim: 128
  decoder-ffn-embed-dim: 128
  dropout: 0
  lr: 0.005
  warmup-updates: 60
  max-tokens: 600
  max-epoch: null
  max-update: 300
  validate-interval-updates: 50

generate:
  beam: 2
