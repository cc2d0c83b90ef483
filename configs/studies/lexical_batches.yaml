# The lexical softmax and the mean of --ot-center are a micro-batch's. Does BLEU move when each
# update is made of six batches of 256 tokens? Run it into the folder of `lexical_iwslt14`.
extends: lexical_iwslt14
title: IWSLT14 De→En, a quarter of the corpus, in batches of 256 tokens

methods: [mle, mle-split, lexical-ot, lexical-split, sd-centred, sd-centred-split]
seeds: [1]

method_flags:
  mle-split: {criterion: chunked_cross_entropy, max-tokens: 256, update-freq: 6}
  lexical-split: {criterion: lexical_ot, max-tokens: 256, update-freq: 6}
  sd-centred: {criterion: sinkhorn_divergence, ot-grad-share: 0.1, ot-center: true}
  sd-centred-split:
    criterion: sinkhorn_divergence
    ot-grad-share: 0.1
    ot-center: true
    max-tokens: 256
    update-freq: 6

controls: {lexical-split: lexical-ot, sd-centred-split: sd-centred}

descriptions:
  mle-split: Cross-entropy, in batches of 256 tokens.
  lexical-split: The lexical term, in batches of 256 tokens.
  sd-centred: Adds the Sinkhorn divergence between centred states, at a tenth of the gradient.
  sd-centred-split: The same as sd-centred, in batches of 256 tokens.
