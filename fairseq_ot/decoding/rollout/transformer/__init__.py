"""The fast steppers of fairseq's stock Transformer: `eager`, and `graphed` around `static`.

Both run the `layers` of a `stack`, and record their products on a `tape`.
"""
