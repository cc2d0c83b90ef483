# Order-agnostic training at full size, for a GPU.
extends: transformer
title: IWSLT14 De→En in one decoding pass
notes:
  untuned: >-
    This recipe has been run at smoke size only. Its rates and lengths of training are guesses, so
    choose each method's own on the validation set.

data:
  corpus: iwslt14
  source: de
  target: en
  tokenizer: moses
  lowercase: true
  subwords: bpe
  vocab_size: 10000
  references: tokenized

preprocess: {joined-dictionary: true}

methods: [nat, nat-truncated, nat-ot]
seeds: [1, 2, 3]

first_stage:
  criterion: nat_loss
  max-update: 100000
  lr-scheduler: inverse_sqrt
  warmup-updates: 4000

train:
  task: translation_lev
  noise: full_mask
  arch: nonautoregressive_transformer
  encoder-embed-dim: 512
  decoder-embed-dim: 512
  encoder-ffn-embed-dim: 1024
  decoder-ffn-embed-dim: 1024
  encoder-attention-heads: 4
  decoder-attention-heads: 4
  share-all-embeddings: true
  apply-bert-init: true
  src-embedding-copy: true
  pred-length-offset: true
  left-pad-source: false
  dropout: 0.3
  weight-decay: 0.01
  max-tokens: 8192
  lr: 0.0005
  lr-scheduler: polynomial_decay
  warmup-updates: 1000
  max-update: 25000
  log-interval: 100
  # Validation cross-entropy rises under order-agnostic training, as BLEU does.
  eval-bleu: true
  eval-bleu-args: {iter_decode_max_iter: 0}
  best-checkpoint-metric: bleu
  eval-tokenized-bleu: true

generate: {iter-decode-max-iter: 0}
average_last: 1
remove_repeats: true
