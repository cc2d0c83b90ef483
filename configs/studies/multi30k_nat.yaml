# Order-agnostic training beside its controls, on three seeds. See docs/criterions.md#order_agnostic.
extends: small_nat
title: Multi30k De→En in one decoding pass

data: {corpus: multi30k, source: de, target: en}
seeds: [1, 2, 3]
methods: [nat, nat-truncated, nat-ot, tfot]
