# `multi30k_nat` with another model, and no setting chosen again.
extends: multi30k_nat
title: Multi30k De→En, CMLM in one decoding pass

seeds: [1]
methods: [nat, nat-truncated, nat-ot]

train:
  arch: cmlm_transformer
  noise: random_mask
  src-embedding-copy: null
