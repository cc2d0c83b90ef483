# Sinkhorn paper, Tables 1 and 4 (divergence against distance): IWSLT14 English to German.
extends: sinkhorn_iwslt14
title: IWSLT14 En→De, Transformer

data: {source: en, target: de}
methods: [mle, sd-emb-src, sd-emb-tgt, sd-hidden, sinkhorn-distance, lexical-ot]

paper:
  tables:
    Table 1:
      mle: {valid: {bleu: 29.90, bertscore: 64.27}, test: {bleu: 28.22, bertscore: 63.24}}
      sd-emb-src: {valid: {bleu: 29.92, bertscore: 64.41}, test: {bleu: 28.34, bertscore: 63.36}}
      sd-emb-tgt: {valid: {bleu: 29.89, bertscore: 64.44}, test: {bleu: 28.36, bertscore: 63.53}}
      sd-hidden: {valid: {bleu: 30.19, bertscore: 64.66}, test: {bleu: 28.78, bertscore: 63.46}}
    Table 4:
      mle: {valid: {bleu: 29.90, bertscore: 64.27}, test: {bleu: 28.22, bertscore: 63.24}}
      sinkhorn-distance:
        valid: {bleu: 29.81, bertscore: 64.53}
        test: {bleu: 28.58, bertscore: 63.40}
      sd-hidden: {valid: {bleu: 30.19, bertscore: 64.66}, test: {bleu: 28.78, bertscore: 63.46}}
