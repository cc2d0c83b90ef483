# Li, Jauregi Unanue and Piccardi: Improving Machine Translation and Summarization with the
# Sinkhorn Divergence, section 4.2.
extends: transformer

notes:
  training: >-
    The paper gives the batch size, Adam's betas, the schedule's kind, label smoothing, the beam
    and λ. The learning rate, warm-up, dropout, weight decay, length of training, choice of
    checkpoint, and the Sinkhorn cost and ε are our choices.

methods: [mle, sd-emb-src, sd-emb-tgt, sd-hidden]

train:
  # 8,192 tokens an update, however many GPUs share them.
  max-tokens: 4096
  update-freq: 2
  warmup-updates: 4000
  log-interval: 100

paper:
  name: the Sinkhorn paper
