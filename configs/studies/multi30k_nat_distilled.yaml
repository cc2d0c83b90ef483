# `multi30k_nat` on a teacher's translations, and no setting chosen again.
# Run `multi30k_nat_teacher` first. It is looked for under runs/ in the working directory.
extends: multi30k_nat
title: Multi30k De→En in one decoding pass, on distilled targets

seeds: [1]
methods: [nat, nat-truncated, nat-ot]
distill_from: runs/multi30k_nat_teacher
