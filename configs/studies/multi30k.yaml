# The real-text comparison that fits a CPU. It is from neither paper.
extends: small_transformer
title: Multi30k De→En, small Transformer

data: {corpus: multi30k, source: de, target: en}
methods: [mle, tfot, sfot-c, sd-hidden]
average_last: 3
