# The sample of docs/results.md, as files under --data-dir. Lay it over a recipe on IWSLT14.
data:
  corpus: null
  tokenizer: none
  lowercase: false
  max_train: null
  train: [train_40k/train.de.gz, train_40k/train.en.gz]
  valid: [tok/valid.de.gz, tok/valid.en.gz]
  test: [tok/test.de.gz, tok/test.en.gz]
