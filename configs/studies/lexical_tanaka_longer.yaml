# The corpus's own sets of 500 sentences cannot show a gap of 1 BLEU, so larger ones are held out.
# A dropout of 0.2 gave the baseline 1.5 BLEU less on validation.
extends: lexical_tanaka
title: Tanaka En→Ja, 45,000 pairs, lexical_ot over 16 epochs

data: {valid: 2000, test: 2000}
methods: [mle, lexical-ot]

train: {max-update: 7200}
