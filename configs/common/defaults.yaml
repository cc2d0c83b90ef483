# Lies under every recipe: what each method's name means, and the size of a smoke run.

methods: [mle, tfot, sfot-c, sd-hidden]

method_flags:
  # fairseq's label-smoothed cross-entropy, taken in chunks as our criterions take it. So the
  # difference in training time is what a method's own term costs.
  mle: {criterion: chunked_cross_entropy}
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
  lexical-ot: {criterion: lexical_ot}
  lexical-one-sided: {criterion: lexical_ot, ot-plan: one-sided}
  consistency: {criterion: consistency}
  rdrop: {criterion: consistency, ot-plan: identity}
  scheduled_sampling: {criterion: scheduled_sampling}
  raml: {criterion: raml}
  mixer: {criterion: mixer}
  spg: {criterion: spg}
  # For non-autoregressive models.
  nat: {criterion: nat_loss}
  nat-truncated: {criterion: order_agnostic, ot-plan: identity}
  nat-ot: {criterion: order_agnostic}

# The method that lacks only the idea under test. The report compares each with its control, if
# that is in the run.
controls:
  sfot: tfot
  sfot-c: tfot-c
  lexical-ot: lexical-one-sided
  consistency: rdrop
  nat-ot: nat-truncated

descriptions:
  mle: Cross-entropy alone, with the recipe's label smoothing, if any.
  tfot: Adds OT between the embeddings of the teacher-forced predictions and of the reference.
  tfot-c: Adds OT between the decoder's states on its teacher-forced predictions and on the reference.
  sfot: Adds OT between the embeddings of a sentence that the model samples and of the reference.
  sfot-c: Adds OT between the decoder's states on a sentence that it samples and on the reference.
  sd-hidden: Adds the Sinkhorn divergence between encoder and decoder states, with a cosine cost.
  sd-hidden-sqeuclidean: >-
    Adds the Sinkhorn divergence between encoder and decoder states, with a squared Euclidean cost.
  sd-emb-src: Adds the Sinkhorn divergence between the embeddings of the prediction and the source.
  sd-emb-tgt: Adds the Sinkhorn divergence between the embeddings of the prediction and the reference.
  sinkhorn-distance: Adds the Sinkhorn distance between encoder and decoder states, not debiased.
  lexical-ot: Makes each encoder state predict the reference's words that OT matches it with.
  lexical-one-sided: The lexical term with each word spread over the source by a softmax, so with no OT.
  consistency: Makes two dropout passes agree, with their positions matched by OT.
  rdrop: Makes two dropout passes agree position by position (R-Drop), with no OT.
  scheduled_sampling: Feeds the decoder more and more of its own tokens, with no OT.
  raml: Trains on randomly edited references, with no OT.
  mixer: Moves from cross-entropy to REINFORCE on a sentence's score, with no OT.
  spg: Trains on samples from the model that are drawn towards a high reward, with no OT.
  nat: Cross-entropy at each position of a non-autoregressive model.
  nat-truncated: The order-agnostic loss with each word held to its own position, so with no OT.
  nat-ot: Matches the model's positions with the reference's words by OT, and then scores them.

train:
  # One measure for all methods, whatever their label smoothing or their own validation loss.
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
