# Lies under every recipe: what each method's name means, and the size of a smoke run.

methods: [mle, tfot, sfot-c, sd-hidden]

method_flags:
  mle: {criterion: label_smoothed_cross_entropy}
  tfot: {criterion: tfot}
  tfot-c: {criterion: tfot, ot-features: hidden}
  sfot: {criterion: sfot, ot-features: embedding}
  sfot-c: {criterion: sfot}
  sd-hidden: {criterion: sinkhorn_divergence}
  # The Sinkhorn paper read with GeomLoss's defaults: see docs/papers.md.
  sd-hidden-sqeuclidean: {criterion: sinkhorn_divergence, ot-cost: sqeuclidean, ot-epsilon: 0.0025}
  sd-emb-src: {criterion: sinkhorn_divergence, ot-features: embedding}
  sd-emb-tgt: {criterion: sinkhorn_divergence, ot-features: embedding, ot-against: reference}
  sinkhorn-distance: {criterion: sinkhorn_divergence, ot-no-debias: true}
  consistency: {criterion: consistency}
  rdrop: {criterion: consistency, ot-plan: identity}
  # The winner of `multi30k_search`: see docs/results.md.
  recommended: {criterion: consistency, ot-plan: identity}
  scheduled_sampling: {criterion: scheduled_sampling}
  raml: {criterion: raml}
  mixer: {criterion: mixer}
  spg: {criterion: spg}
  # For non-autoregressive models.
  nat: {criterion: nat_loss}
  nat-truncated: {criterion: order_agnostic, ot-plan: identity}
  nat-ot: {criterion: order_agnostic}

train:
  # fairseq's default, `loss`, includes the OT term, and so means something else for each method.
  best-checkpoint-metric: nll_loss
  log-interval: 20

generate:
  beam: 5
  max-tokens: 4096

smoke:
  data: {max_train: 1000, max_valid: 20, max_test: 20, vocab_size: 500}
  train: {max-update: 4, update-freq: 1, log-interval: 1, num-workers: 0}
  method_flags:
    mixer: {mixer-start-update: 1, mixer-interval: 1}
  finetune_from: null
  distill_from: null
  average_last: 0
  generate: {beam: 2, max-len-a: 0, max-len-b: 15, num-workers: 0}
  sample: {count: 50, max_length: 20}
