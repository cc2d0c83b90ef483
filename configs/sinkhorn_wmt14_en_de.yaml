# Sinkhorn paper, Table 2: WMT14 English to German.
extends: [sinkhorn_translation, sinkhorn_large]
title: WMT14 En→De, Transformer

notes:
  corpus: >-
    The paper follows fairseq's example, whose validation set is every 100th training pair. The
    test set is the full newstest2014.

data: {corpus: wmt14, source: en, target: de, tokenizer: moses, max_ratio: 1.5}

paper:
  tables:
    Table 2:
      mle: {valid: {bleu: 29.99, bertscore: 61.47}, test: {bleu: 26.61, bertscore: 63.27}}
      sd-emb-src: {valid: {bleu: 30.22, bertscore: 61.69}, test: {bleu: 26.97, bertscore: 63.54}}
      sd-emb-tgt: {valid: {bleu: 30.20, bertscore: 61.65}, test: {bleu: 26.95, bertscore: 63.46}}
      sd-hidden: {valid: {bleu: 30.3, bertscore: 61.75}, test: {bleu: 27.06, bertscore: 63.69}}
