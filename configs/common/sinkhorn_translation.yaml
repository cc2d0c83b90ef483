# How the Sinkhorn paper scores translation.
extends: sinkhorn

notes:
  bertscore: >-
    The paper does not name BERTScore's model or say whether it rescaled. We take bert-score's
    default model for the language, rescaled for English and German, as the size of the paper's
    figures suggests. Compare BERTScore's gaps, not its levels.

# The last is ours, and not the paper's.
methods: [mle, sd-emb-src, sd-emb-tgt, sd-hidden, lexical-ot]

score:
  metrics: [bleu, bertscore]
  bertscore_rescale: true

paper:
  convention: detokenized, case-sensitive sacreBLEU; BERTScore F1

smoke:
  score: {metrics: [bleu, chrf]}
  notes: {bertscore: null}
