# What the Transformer recipes share.

train:
  optimizer: adam
  adam-betas: (0.9, 0.98)
  lr-scheduler: inverse_sqrt
  label-smoothing: 0.1

smoke:
  train:
    encoder-layers: 1
    decoder-layers: 1
    encoder-embed-dim: 32
    decoder-embed-dim: 32
    encoder-ffn-embed-dim: 64
    decoder-ffn-embed-dim: 64
    max-tokens: 1024
    warmup-updates: 2
