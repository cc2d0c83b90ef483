extends: lexical_en_vi
data:
  corpus: null
  max_train: null
  train: [train.en.gz, train.vi.gz]
  valid: [tst2012.en.gz, tst2012.vi.gz]
  test: [tst2013.en.gz, tst2013.vi.gz]
