"""The stages. Each does only what is not yet done, and checks what it reuses.

`score` also makes the report, and `describe` is its helper: all in `results.json` but the scores.
"""
