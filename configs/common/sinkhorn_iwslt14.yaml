# IWSLT14 as fairseq's example prepares it, with the test set mended as in the paper's footnote 3.
extends: sinkhorn_iwslt

notes:
  corpus: >-
    The text is lower-cased, as by fairseq's script. The validation set is every 23rd training
    pair, so it can differ from the paper's with the tokenizer's version.

data: {corpus: iwslt14, tokenizer: moses, lowercase: true}
