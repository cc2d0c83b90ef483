"""One module per stage. Each does only what is not yet done, and checks what it reuses."""

STAGES = ("prepare", "train", "generate", "score", "report")
