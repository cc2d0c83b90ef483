# Sinkhorn paper, Table 1: IWSLT14 German to English.
extends: sinkhorn_iwslt14
title: IWSLT14 De→En, Transformer

data: {source: de, target: en}

paper:
  tables:
    Table 1:
      mle: {valid: {bleu: 35.14, bertscore: 67.41}, test: {bleu: 33.44, bertscore: 65.94}}
      sd-emb-src: {valid: {bleu: 35.11, bertscore: 67.22}, test: {bleu: 33.39, bertscore: 65.78}}
      sd-emb-tgt: {valid: {bleu: 35.27, bertscore: 67.56}, test: {bleu: 33.67, bertscore: 66.04}}
      sd-hidden: {valid: {bleu: 35.59, bertscore: 67.70}, test: {bleu: 34.05, bertscore: 66.31}}
