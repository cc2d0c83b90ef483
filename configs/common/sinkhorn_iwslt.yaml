# The Sinkhorn paper's two IWSLT tasks.
extends: sinkhorn_translation

notes:
  vocabulary: >-
    Text is cut by mBERT's tokenizer; each side's dictionary holds the pieces that occur in its
    training text, not all of mBERT's.

data: {subwords: mbert, max_length: 1022}

train:
  arch: transformer_iwslt_de_en
  share-decoder-input-output-embed: true
  lr: 0.0005
  dropout: 0.3
  weight-decay: 0.0001
  max-epoch: 60
