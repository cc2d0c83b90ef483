"""Text in: readers, downloads, cleaning, subwords and the demo's grammar."""

from fairseq_ot.corpora.config import DataConfig
from fairseq_ot.corpora.prepare import prepare_corpus
from fairseq_ot.corpora.prepared import PreparedCorpus

__all__ = ["DataConfig", "PreparedCorpus", "prepare_corpus"]
