# Sinkhorn paper, Table 1: IWSLT15 English to Vietnamese.
extends: sinkhorn_iwslt
title: IWSLT15 En→Vi, Transformer

data: {corpus: iwslt15, source: en, target: vi}

# bert-score has no baseline for Vietnamese.
score: {bertscore_rescale: false}

paper:
  tables:
    Table 1:
      mle: {valid: {bleu: 26.59, bertscore: 85.14}, test: {bleu: 29.85, bertscore: 86.63}}
      sd-emb-src: {valid: {bleu: 27.10, bertscore: 85.22}, test: {bleu: 30.28, bertscore: 86.70}}
      sd-emb-tgt: {valid: {bleu: 26.68, bertscore: 85.26}, test: {bleu: 29.63, bertscore: 86.62}}
      sd-hidden: {valid: {bleu: 27.14, bertscore: 85.26}, test: {bleu: 30.41, bertscore: 86.61}}
