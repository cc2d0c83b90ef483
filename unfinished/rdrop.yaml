extends: [lexical_rdrop_small, iwslt14_files]
data: {max_train: 10000}
