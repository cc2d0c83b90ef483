extends: [lexical_iwslt14, iwslt14_files]
