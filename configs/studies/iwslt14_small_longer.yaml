# Is lexical_ot only a faster way to the same place? Run it into the folder of iwslt14_small,
# whose first seeds it takes over.
extends: iwslt14_small
title: IWSLT14 De→En, a quarter of the corpus, lexical_ot against longer training

seeds: [1]
methods: [mle, mle-same-time, lexical-ot, mle-twice, lexical-twice]

method_flags:
  # One more epoch. A step of lexical_ot takes 1.09 times as long, and more on a busy machine.
  mle-same-time: {criterion: chunked_cross_entropy, max-update: 5568}
  mle-twice: {criterion: chunked_cross_entropy, max-update: 9280}
  lexical-twice:
    criterion: lexical_ot
    max-update: 9280
    ot-fade-updates: 0
    ot-position-length: 0
    ot-summary-ratio: 0

controls: {lexical-ot: mle-same-time, lexical-twice: mle-twice}

descriptions:
  mle-same-time: Cross-entropy for a fifth more updates, to match the time of lexical-ot.
  mle-twice: Cross-entropy for twice as many updates.
  lexical-twice: The lexical term for twice as many updates.

paper: null
