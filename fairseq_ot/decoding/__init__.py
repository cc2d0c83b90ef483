"""The only code that knows fairseq's model internals: states, words and rollouts."""

# Importing fairseq registers the criterions, which import our modules. Let that finish before
# one of those modules is half imported.
import fairseq  # noqa: F401
