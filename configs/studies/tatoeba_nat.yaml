# `multi30k_nat` on another corpus and direction, and no setting chosen again.
# Give --data-dir a folder with Tatoeba's English-German pairs, one a line, as en-de.tsv.gz.
extends: small_nat
title: Tatoeba En→De in one decoding pass

data:
  source: en
  target: de
  train: en-de.tsv.gz
  columns: [1, 2]
  valid: 1000
  test: 1000
  # As in docs/results/tatoeba_nat.json.
  drop_leaks: false
