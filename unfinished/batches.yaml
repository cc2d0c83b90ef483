extends: [lexical_batches, iwslt14_files]
