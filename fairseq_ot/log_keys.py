"""Keys of the training log that the objectives write and the runner reads, without torch."""

DIAGNOSTICS = ("ot_grad_share", "ot_cosine", "ot_partner_cosine", "ot_own", "ot_other")
