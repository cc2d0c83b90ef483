# Sinkhorn paper, Table 5: the sweep over λ on IWSLT14 German to English.
extends: sinkhorn_iwslt14
title: IWSLT14 De→En, sweep over λ

notes:
  direction: >-
    The paper's text calls Table 5 En→De, but its caption and its BLEU scores are De→En. Its
    BERTScores differ from Table 1's where the BLEU scores are the same. Its λ = 0 is mle.
  cost: >-
    The paper does not give its cost. sd-hidden reads it as the cosine distance, and
    sd-hidden-sqeuclidean as GeomLoss's default, ½‖x − y‖² with ε = 0.0025. The paper's figures are
    shown beside the first, and apply to both.

data: {source: de, target: en}
methods: [mle, sd-hidden, sd-hidden-sqeuclidean]
sweep:
  sd-hidden: {ot-weight: [0.001, 0.01, 0.1, 0.2, 0.5, 1]}
  sd-hidden-sqeuclidean: {ot-weight: [0.001, 0.01, 0.1, 0.2, 0.5, 1]}

paper:
  tables:
    Table 5:
      mle: {valid: {bleu: 35.14, bertscore: 68.81}, test: {bleu: 33.44, bertscore: 67.39}}
      sd-hidden ot-weight=0.001:
        valid: {bleu: 35.22, bertscore: 68.52}
        test: {bleu: 33.38, bertscore: 66.98}
      sd-hidden ot-weight=0.01:
        valid: {bleu: 35.34, bertscore: 69.03}
        test: {bleu: 33.82, bertscore: 67.63}
      sd-hidden ot-weight=0.1:
        valid: {bleu: 35.59, bertscore: 69.14}
        test: {bleu: 34.05, bertscore: 67.80}
      sd-hidden ot-weight=0.2:
        valid: {bleu: 35.33, bertscore: 68.76}
        test: {bleu: 33.66, bertscore: 67.58}
      sd-hidden ot-weight=0.5:
        valid: {bleu: 35.13, bertscore: 68.38}
        test: {bleu: 33.61, bertscore: 67.22}
      sd-hidden ot-weight=1:
        valid: {bleu: 34.92, bertscore: 68.39}
        test: {bleu: 33.44, bertscore: 67.24}
