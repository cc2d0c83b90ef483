# A non-autoregressive model of the small Transformer's size. Each seed is trained with stock
# `nat_loss`, and every method then continues from that model for the same number of updates.
extends: small_transformer

methods: [nat, nat-truncated, nat-ot]

first_stage:
  criterion: nat_loss
  max-update: 4000
  lr: 0.003
  lr-scheduler: inverse_sqrt
  warmup-updates: 400
  total-num-update: null

train:
  task: translation_lev
  noise: full_mask
  arch: nonautoregressive_transformer
  src-embedding-copy: true
  pred-length-offset: true
  # Under src-embedding-copy, fairseq would copy the padding of a source that is padded on the left.
  left-pad-source: false
  max-epoch: null
  max-update: 1000
  lr-scheduler: polynomial_decay
  warmup-updates: 50
  total-num-update: 1000

method_flags:
  # Each method has its best rate in `multi30k_nat_search`. The others' is `small_transformer`'s.
  nat: {lr: 0.001}
  tfot: {ot-center: true, ot-detach-reference: true, ot-reduction: token, ot-weight: 10}

generate: {iter-decode-max-iter: 0}

# The last checkpoint. Validation cross-entropy rises under order-agnostic training, as BLEU does.
average_last: 1
remove_repeats: true
