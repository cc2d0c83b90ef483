"""CUDA graphs, which replay many operators as one launch."""
