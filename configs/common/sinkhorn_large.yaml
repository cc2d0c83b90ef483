# The Sinkhorn paper's model and subwords for corpora of about four million pairs.

data: {subwords: bpe, vocab_size: 40000}

preprocess:
  joined-dictionary: true
  workers: 4

train:
  arch: transformer_wmt_en_de
  share-all-embeddings: true
  lr: 0.0007
  dropout: 0.1
  max-update: 300000
  save-interval-updates: 5000

smoke:
  preprocess: {workers: 1}
