# Does the gain last, long after the term has faded?
extends: lexical_iwslt14
title: IWSLT14 De→En, a quarter of the corpus, lexical_ot over 20 epochs

methods: [mle, lexical-ot]
seeds: [1]

train: {dropout: 0.1, max-update: 18560}
