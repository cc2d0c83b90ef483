# WMT16 English–German with GNMT, appendix A.2. An epoch is about 32,000 updates.
extends: sfot_translation

notes:
  corpus: >-
    We build the corpus from WMT's archives, with 32,000 joint BPE merges. Validation is
    newstest2013 and test is newstest2015.

method_flags:
  scheduled_sampling: {ss-k: 30000}
  mixer: {mixer-start-update: 160000, mixer-interval: 16000}

data: {corpus: wmt16, tokenizer: moses, subwords: bpe, vocab_size: 32000}

preprocess:
  joined-dictionary: true
  workers: 4

train:
  arch: attention_lstm_wmt16
  max-epoch: 10
  halve-after-epochs: 5
  halve-every-epochs: 0.5
  save-interval-updates: 5000

smoke:
  preprocess: {workers: 1}
