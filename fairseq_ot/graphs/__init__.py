"""CUDA graphs, which replay many operators as one launch."""

# Importing fairseq applies the patches, which import our modules. Let that finish first.
import fairseq  # noqa: F401
