# Does the lexical term add to R-Drop? A step of R-Drop takes about twice as long, so the
# "-twice" methods have the time of those with R-Drop.
extends: lexical_iwslt14
title: IWSLT14 De→En, a quarter of the corpus, lexical_ot and R-Drop

methods: [mle, rdrop, lexical-ot, lexical-rdrop, mle-twice, lexical-twice]
seeds: [1]

method_flags:
  lexical-rdrop: {criterion: lexical_ot, rdrop-weight: 1}
  mle-twice: {criterion: chunked_cross_entropy, max-update: 18560}
  lexical-twice: {criterion: lexical_ot, max-update: 18560}

controls: {lexical-rdrop: rdrop, rdrop: mle-twice, lexical-twice: mle-twice}

descriptions:
  lexical-rdrop: The lexical term and R-Drop together.
  mle-twice: Cross-entropy for twice as many updates.
  lexical-twice: The lexical term for twice as many updates.

# R-Drop needs dropout, and dropout needs a longer training.
train: {dropout: 0.1, max-update: 9280}
