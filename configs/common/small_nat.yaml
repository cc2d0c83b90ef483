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

train:
  task: translation_lev
  noise: full_mask
  arch: nonautoregressive_transformer
  src-embedding-copy: true
  pred-length-offset: true
  # So that fairseq decodes it without our plugin, too: it would copy padding on the left.
  left-pad-source: false
  max-epoch: null
  max-update: 1000
  lr-scheduler: polynomial_decay
  warmup-updates: 50
  # Validation cross-entropy rises under order-agnostic training, as BLEU does.
  eval-bleu: true
  eval-bleu-args: {iter_decode_max_iter: 0}
  best-checkpoint-metric: bleu

method_flags:
  # Each method has its best rate of 0.001, 0.003 and 0.009, on Multi30k's validation set.
  nat: {lr: 0.001}
  tfot: {ot-center: true, ot-detach-reference: true, ot-reduction: token, ot-weight: 10}

generate: {iter-decode-max-iter: 0}

# The last checkpoint, where the rate has decayed. With 0, the best by validation BLEU is decoded.
average_last: 1
remove_repeats: true
