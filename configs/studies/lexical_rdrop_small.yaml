# Does the lexical term add to R-Drop? The sample is small enough to overfit, as R-Drop needs.
# The "-longer" methods have about the time of those with R-Drop.
extends: lexical_iwslt14
title: IWSLT14 De→En, 10,000 pairs, lexical_ot and R-Drop

data: {max_train: 10000}
methods: [mle, rdrop, lexical-ot, lexical-rdrop, mle-longer, lexical-longer]
seeds: [1]

method_flags:
  lexical-rdrop: {criterion: lexical_ot, rdrop-weight: 1}
  mle-longer: {criterion: chunked_cross_entropy, max-update: 10000, dropout: 0.2}
  lexical-longer: {criterion: lexical_ot, max-update: 10000, dropout: 0.2}

controls: {lexical-rdrop: rdrop, rdrop: mle-longer, lexical-longer: mle-longer}

descriptions:
  lexical-rdrop: The lexical term and R-Drop together.
  mle-longer: Cross-entropy for as long as R-Drop takes.
  lexical-longer: The lexical term for as long as R-Drop takes.

train: {dropout: 0.1, max-update: 4000}
