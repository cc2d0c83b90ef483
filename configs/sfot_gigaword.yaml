# SFOT paper, Table 5: headlines for 200,000 Gigaword pairs.
extends: sfot
title: Gigaword 200K, attentional LSTM

notes:
  corpus: >-
    The paper's 200K/8K/2K sample is not published. We take 200,000 training and 8,000 validation
    pairs, evenly spaced, and the standard test set of 1,951 lines.
  model: >-
    The paper names no model for this task. We follow Texar's exposure-bias example, whose
    baseline scores match its. The vocabulary size and the number of epochs are our choices.

# An epoch is 3,125 updates.
method_flags:
  scheduled_sampling: {ss-k: 3500}
  mixer: {reward: rouge, mixer-start-update: 15000, mixer-interval: 3000, mixer-delta: 3}
  spg: {reward: rouge}

data:
  corpus: gigaword
  source: en
  target: en
  subwords: none
  vocab_size: 30000
  max_train: 200000
  max_valid: 8000

train:
  arch: attention_lstm_gigaword
  optimizer: adam
  lr: 0.001
  batch-size: 64
  max-epoch: 10

generate: {max-len-b: 30}
summarize: true

paper:
  convention: ROUGE on its own sample of 2,000 pairs; the scorer is not named
  tables:
    Table 5:
      mle: {test: {rouge1: 36.1, rouge2: 16.4, rougeL: 32.3}}
      scheduled_sampling: {test: {rouge1: 36.6, rouge2: 16.8, rougeL: 32.7}}
      raml: {test: {rouge1: 36.3, rouge2: 16.7, rougeL: 32.5}}
      mixer: {test: {rouge1: 36.3, rouge2: 16.6, rougeL: 32.6}}
      spg: {test: {rouge1: 36.5, rouge2: 16.8, rougeL: 32.8}}
      tfot: {test: {rouge1: 36.8, rouge2: 17.2, rougeL: 33.5}}
      sfot-c: {test: {rouge1: 37.0, rouge2: 17.5, rougeL: 33.9}}
