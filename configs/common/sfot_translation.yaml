# The SFOT paper's translation set-up, which is tensorflow/nmt's.
extends: sfot

notes:
  training: >-
    The paper defers to tensorflow/nmt for the batch size, clipping and beam. As there, training
    sentences are cut to 50 tokens. We keep the checkpoint with the best greedy validation BLEU.

# The last is ours, and not the paper's.
methods: [mle, scheduled_sampling, raml, mixer, spg, tfot, sfot-c, lexical-ot]

method_flags:
  mixer: {reward: bleu, mixer-delta: 5}
  spg: {reward: bleu}

# tensorflow/nmt cuts the training pairs, and translates whole sentences.
data: {cut_length: 50, cut_scored: false}

train:
  optimizer: sgd
  lr: 1.0
  lr-scheduler: halving
  batch-size: 128
  dropout: 0.2
  # Validation BLEU draws Figure 3 and chooses the checkpoint.
  eval-bleu: true
  eval-tokenized-bleu: true
  eval-bleu-args: {beam: 1, max_len_a: 2, max_len_b: 10}
  best-checkpoint-metric: bleu

generate:
  beam: 10
  max-len-a: 2
  max-len-b: 10

score:
  metrics: [bleu]

paper:
  convention: BLEU, which we take to be on tokenized text as in tensorflow/nmt

smoke:
  train:
    eval-bleu-args: {max_len_a: 0}
