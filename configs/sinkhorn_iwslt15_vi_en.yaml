# Sinkhorn paper, Table 1: IWSLT15 Vietnamese to English.
extends: sinkhorn_iwslt
title: IWSLT15 Vi→En, Transformer

data: {corpus: iwslt15, source: vi, target: en}

paper:
  tables:
    Table 1:
      mle: {valid: {bleu: 24.62, bertscore: 57.96}, test: {bleu: 27.48, bertscore: 61.19}}
      sd-emb-src: {valid: {bleu: 24.37, bertscore: 57.90}, test: {bleu: 27.43, bertscore: 61.14}}
      sd-emb-tgt: {valid: {bleu: 24.27, bertscore: 57.61}, test: {bleu: 27.57, bertscore: 61.01}}
      sd-hidden: {valid: {bleu: 25.03, bertscore: 58.14}, test: {bleu: 28.23, bertscore: 61.26}}
