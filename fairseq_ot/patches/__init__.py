"""All that the plugin changes in fairseq. `table.py` lists it, and applies it."""

# Importing fairseq applies the patches, which imports our modules. Let that finish before one of
# those modules is half imported.
import fairseq  # noqa: F401
