"""Word alignments from the OT plan between a translation model's source and target vectors."""

__all__: list[str] = []
