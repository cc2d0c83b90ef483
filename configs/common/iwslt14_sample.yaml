# A quarter of IWSLT14 De→En, tokenized and lower-cased as by fairseq's example.

data:
  corpus: iwslt14
  source: de
  target: en
  tokenizer: moses
  lowercase: true
  references: tokenized
  max_train: 40607
  max_valid: 2000
  subwords: bpe
  vocab_size: 4000

preprocess: {joined-dictionary: true}
