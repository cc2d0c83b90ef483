"""Numbers in, tables and plots out."""

from fairseq_ot.reporting.report import write_report
from fairseq_ot.reporting.results import Results

__all__ = ["Results", "write_report"]
