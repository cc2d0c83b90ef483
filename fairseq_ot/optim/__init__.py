"""fairseq's own update in fewer GPU launches, for every criterion alike.

fairseq launches several operators for each parameter tensor: to copy it between precisions, to
scale and clip its gradient, and for Adam. Together they outnumber the forward and backward pass.
These methods do the same arithmetic on the same state with torch's multi-tensor operators.
They leave the CPU, and anything unusual, to fairseq's own methods.
"""

# Importing fairseq applies the patches, which import our modules. Let that finish first.
import fairseq  # noqa: F401
