# Compares the criterion in position_ot/ with cross-entropy, and with its own identity control:
#
#     fairseq-ot run examples/position_ot.yaml --out runs/position_ot
extends: demo
title: A cost that knows positions, on a synthetic corpus
user_dir: position_ot

seeds: [1, 2, 3]
methods: [mle, position, position-identity]
method_flags:
  position: {criterion: position_ot, ot-grad-share: 0.1}
  position-identity: {criterion: position_ot, ot-grad-share: 0.1, ot-plan: identity}
controls: {position: position-identity}
