# A Transformer that learns some tens of thousands of sentence pairs on a CPU.
extends: transformer

data:
  vocab_size: 4000

preprocess:
  joined-dictionary: true

train:
  arch: transformer
  encoder-layers: 2
  decoder-layers: 2
  encoder-embed-dim: 128
  decoder-embed-dim: 128
  encoder-ffn-embed-dim: 256
  decoder-ffn-embed-dim: 256
  encoder-attention-heads: 4
  decoder-attention-heads: 4
  encoder-normalize-before: true
  decoder-normalize-before: true
  share-all-embeddings: true
  dropout: 0.1
  lr: 0.003
  warmup-updates: 400
  max-tokens: 1536
  max-epoch: 8
  num-workers: 0

generate:
  max-len-a: 1.5
  max-len-b: 10
  num-workers: 0
