# The SFOT paper's comparison, at a size for two cores.
extends: [sfot_translation, iwslt14_sample]
title: IWSLT14 De→En, a quarter of the corpus, narrow attentional LSTM

notes:
  baselines: null
  size: >-
    The model is the paper's for IWSLT15 at a quarter of its width. It reads subwords, and is
    trained by Adam on smaller batches, to learn in fewer epochs.

seeds: [1, 2]
methods: [mle, tfot, sfot-c]
method_seeds: {tfot: [1]}

train:
  arch: attention_lstm_iwslt15
  encoder-embed-dim: 128
  encoder-hidden-size: 128
  decoder-embed-dim: 128
  decoder-hidden-size: 128
  # From a gain of 1, Adam fixes the attention on the last token for good, and BLEU stays at 4.
  attention-gain: 0.02
  # The first epoch goes from short sentences to long ones.
  curriculum: 1
  dropout: 0
  optimizer: adam
  lr: 0.005
  batch-size: 64
  max-epoch: 7
  halve-after-epochs: 4
  halve-every-epochs: 1
  num-workers: 0

generate: {num-workers: 0}

paper:
  convention: BLEU on IWSLT15 En→Vi, from a model of 512 units
  tables:
    Table 1:
      mle: {valid: {bleu: 23.8}, test: {bleu: 26.1}}
      tfot: {valid: {bleu: 24.5}, test: {bleu: 26.9}}
      sfot-c: {valid: {bleu: 24.9}, test: {bleu: 27.4}}
