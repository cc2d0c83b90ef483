# The Sinkhorn paper's comparison and lexical_ot, at a size for two cores.
extends: [small_transformer, iwslt14_sample]
title: IWSLT14 De→En, a quarter of the corpus, small Transformer

seeds: [1, 2, 3]
methods: [mle, lexical-ot, lexical-one-sided, sd-hidden, sd-hidden-sqeuclidean]
method_seeds: {sd-hidden: [1], sd-hidden-sqeuclidean: [1]}
# The lexical term as it was measured here: with no fade, and equal shares.
method_flags:
  lexical-ot: {ot-fade-updates: 0, ot-position-length: 0, ot-summary-ratio: 0}
  lexical-one-sided: {ot-fade-updates: 0, ot-position-length: 0, ot-summary-ratio: 0}
sweep:
  sd-hidden-sqeuclidean: {ot-weight: [0.001, 0.01, 0.1, 1]}

# Five epochs. Over so few, mle does better on the validation set without dropout.
train:
  dropout: 0
  lr: 0.005
  lr-scheduler: polynomial_decay
  max-epoch: null
  max-update: 4640

# The last checkpoint, where the rate has decayed.
average_last: 1

paper:
  name: the Sinkhorn paper
  convention: detokenized sacreBLEU, from a model of 6 + 6 layers on the whole corpus
  tables:
    Table 5:
      mle: {valid: {bleu: 35.14}, test: {bleu: 33.44}}
      sd-hidden-sqeuclidean ot-weight=0.001: {valid: {bleu: 35.22}, test: {bleu: 33.38}}
      sd-hidden-sqeuclidean ot-weight=0.01: {valid: {bleu: 35.34}, test: {bleu: 33.82}}
      sd-hidden-sqeuclidean ot-weight=0.1: {valid: {bleu: 35.59}, test: {bleu: 34.05}}
      sd-hidden-sqeuclidean ot-weight=1: {valid: {bleu: 34.92}, test: {bleu: 33.44}}
