# Does the lexical term add to R-Drop? For one GPU, on a model whose dropout suits R-Drop. The
# "-longer" methods have about the time of those with R-Drop.
extends: iwslt14_transformer
title: IWSLT14 De→En, a quarter of the corpus, lexical_ot and R-Drop

methods: [mle, rdrop, lexical-ot, lexical-rdrop, mle-longer, lexical-longer]

method_flags:
  lexical-ot: {ot-fade-updates: null, ot-position-length: null, ot-summary-ratio: null}
  lexical-rdrop: {criterion: lexical_ot, rdrop-weight: 1}
  mle-longer: {criterion: chunked_cross_entropy, max-update: 5000}
  lexical-longer: {criterion: lexical_ot, max-update: 5000}

controls: {lexical-rdrop: rdrop, rdrop: mle-longer, lexical-longer: mle-longer}

descriptions:
  lexical-rdrop: The lexical term and R-Drop together.
  mle-longer: Cross-entropy for as long as R-Drop takes.
  lexical-longer: The lexical term for as long as R-Drop takes.

cuda_graphs: true
splits: [test, valid]
