# IWSLT15 English–Vietnamese with whole words, appendix A.2. An epoch is about 1,000 updates.
extends: sfot_translation

methods: [mle, scheduled_sampling, raml, mixer, spg, tfot, tfot-c, sfot, sfot-c, lexical-ot]

method_flags:
  scheduled_sampling: {ss-k: 1500}
  mixer: {mixer-start-update: 8000, mixer-interval: 400}

data: {corpus: iwslt15, subwords: none, min_count: 5}

train:
  arch: attention_lstm_iwslt15
  max-epoch: 12
  halve-after-epochs: 8
  halve-every-epochs: 1
