# The learning rates from which `multi30k_nat` took its own: three for each method, on one seed.
extends: small_nat
title: Multi30k De→En in one pass, the search for a setting

data: {corpus: multi30k, source: de, target: en}
seeds: [1]
splits: [valid]
methods: [nat, nat-truncated, nat-ot, tfot]

sweep:
  nat: {lr: [0.001, 0.003, 0.009]}
  nat-truncated: {lr: [0.001, 0.003, 0.009]}
  nat-ot: {lr: [0.001, 0.003, 0.009]}
  tfot: {lr: [0.001, 0.003, 0.009]}
