"""From a recipe's `data:` section to the model's tokens.

`DataConfig` says what is wanted, and `Inputs` finds a `Source` for each split (sources/), which
reads its files (files/). `prepare` selects the examples, cuts them (tokens/) and writes a
`PreparedCorpus`.
"""

from fairseq_ot.corpora.config import SCORED_SPLITS, DataConfig
from fairseq_ot.corpora.files.formats import read_sentences, read_texts
from fairseq_ot.corpora.files.markup import zip_sides
from fairseq_ot.corpora.files.text import Warn, read_lines, read_whole, sha256
from fairseq_ot.corpora.inputs import Inputs, megabytes
from fairseq_ot.corpora.prepare import add_test, prepare_corpus, prepare_splits
from fairseq_ot.corpora.prepared import MANIFEST, PreparedCorpus
from fairseq_ot.corpora.sources.releases import UNOFFICIAL
from fairseq_ot.corpora.tokens.dictionaries import (
    DICTIONARY_FILES,
    SPECIAL_SYMBOLS,
    read_dictionary,
)

__all__ = [
    "DICTIONARY_FILES",
    "MANIFEST",
    "SCORED_SPLITS",
    "SPECIAL_SYMBOLS",
    "UNOFFICIAL",
    "DataConfig",
    "Inputs",
    "PreparedCorpus",
    "Warn",
    "add_test",
    "megabytes",
    "prepare_corpus",
    "prepare_splits",
    "read_dictionary",
    "read_lines",
    "read_sentences",
    "read_texts",
    "read_whole",
    "sha256",
    "zip_sides",
]
