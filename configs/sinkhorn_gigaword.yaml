# Sinkhorn paper, Table 3: headlines for English Gigaword.
extends: [sinkhorn, sinkhorn_large]
title: Gigaword, Transformer

notes:
  corpus: >-
    Our test set is the standard one of 1,951 lines, the paper's test*. Its dev and test columns
    use Zhou et al.'s sets, which we could not obtain, so they are not quoted. We validate on
    8,000 pairs spread evenly through the standard validation set.
  model: >-
    The paper names no model for Gigaword. We take its WMT one, and learn the 40,000 BPE merges on
    Gigaword itself.

data: {corpus: gigaword, source: en, target: en, references: tokenized, max_valid: 8000}
generate: {max-len-b: 50}
summarize: true

paper:
  convention: ROUGE on the standard test set; the scorer is not named
  tables:
    Table 3:
      mle: {test: {rouge1: 37.90, rouge2: 19.01, rougeL: 35.13}}
      sd-emb-src: {test: {rouge1: 37.68, rouge2: 18.64, rougeL: 34.72}}
      sd-emb-tgt: {test: {rouge1: 37.67, rouge2: 18.59, rougeL: 34.61}}
      sd-hidden: {test: {rouge1: 38.12, rouge2: 19.28, rougeL: 35.36}}
