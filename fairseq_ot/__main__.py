"""`python -m fairseq_ot`, the same as `fairseq-ot`."""

import sys

from fairseq_ot.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
