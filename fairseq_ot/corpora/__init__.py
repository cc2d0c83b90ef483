"""Text in: readers, downloads, cleaning, subwords and the demo's grammar."""

from fairseq_ot.corpora.checksums import sha256
from fairseq_ot.corpora.config import DataConfig
from fairseq_ot.corpora.inputs import Inputs, add_test, prepare_splits, read_sentences
from fairseq_ot.corpora.needs import Needs, megabytes
from fairseq_ot.corpora.parallel import zip_sides
from fairseq_ot.corpora.prepare import prepare_corpus
from fairseq_ot.corpora.prepared import MANIFEST, PreparedCorpus
from fairseq_ot.corpora.text import Warn, read_lines, read_whole
from fairseq_ot.corpora.vocabulary import DICTIONARY_FILES, SPECIAL_SYMBOLS, read_dictionary

__all__ = [
    "DICTIONARY_FILES",
    "MANIFEST",
    "SPECIAL_SYMBOLS",
    "DataConfig",
    "Inputs",
    "Needs",
    "PreparedCorpus",
    "Warn",
    "add_test",
    "megabytes",
    "prepare_corpus",
    "prepare_splits",
    "read_dictionary",
    "read_lines",
    "read_sentences",
    "read_whole",
    "sha256",
    "zip_sides",
]
