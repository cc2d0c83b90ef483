"""Adding test sets to a prepared corpus, whose other files stay as they are."""

import json
import tempfile
from pathlib import Path
from typing import Any

from fairseq_ot.corpora.checksums import sha256
from fairseq_ot.corpora.cleaning import evenly
from fairseq_ot.corpora.config import DataConfig, Row
from fairseq_ot.corpora.leaks import LeakCounter, sentence_key
from fairseq_ot.corpora.markup import unescape
from fairseq_ot.corpora.own import open_more_test
from fairseq_ot.corpora.prepared import ENCODED_FILES, FORMAT, SET_MANIFEST, PreparedCorpus
from fairseq_ot.corpora.subwords import MODEL_FILES
from fairseq_ot.corpora.writing import scored_rows, write_scored
from fairseq_ot.errors import UserError
from fairseq_ot.files import write_text


def origin_of_test(
    corpus: PreparedCorpus, config: DataConfig, name: str, data_dir: Path | None
) -> dict[str, Any]:
    """All that decides how the set `name` of `config.more_tests` is added to the corpus."""
    files = open_more_test(config, name, data_dir).files[name]
    models = [path for file in MODEL_FILES.values() if (path := corpus.folder / file).exists()]
    return {
        "setting": json.loads(json.dumps(config.more_tests[name], default=str)),
        "inputs": [{"name": path.name, "sha256": sha256(path)} for path in [*files, *models]],
    }


def add_test(corpus: PreparedCorpus, config: DataConfig, name: str, data_dir: Path | None) -> None:
    """Write the set `name` of `config.more_tests`. Unusable files leave an earlier one in place."""
    reading = open_more_test(config, name, data_dir)
    rows = list(scored_rows(name, reading.splits[name], reading.warnings))
    if not rows:
        files = " and ".join(map(str, reading.files[name]))
        raise UserError(f"no examples were found in {files}; correct data.more_tests.{name}")
    if config.corpus:
        rows = [tuple(map(unescape, row)) for row in rows]
    rows = list(evenly(rows, len(rows), config.max_test))
    path = corpus.folder / SET_MANIFEST.format(name)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=corpus.folder) as scratch:
        size = write_scored(Path(scratch), name, rows, corpus.codec, reading.warnings)
        written = sorted(Path(scratch).iterdir())
        manifest = {
            "format": FORMAT,
            "origin": origin_of_test(corpus, config, name, data_dir),
            "size": size,
            "leaks": _count_leaks(corpus, name, rows),
            "warnings": reading.warnings,
            "outputs": {file.name: sha256(file) for file in written},
        }
        path.unlink(missing_ok=True)
        for file in written:
            file.replace(corpus.folder / file.name)
    write_text(path, json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")


def _count_leaks(corpus: PreparedCorpus, name: str, rows: list[Row]) -> int:
    """Of the training text only the tokens are kept, so they are joined into words again."""
    codec = corpus.codec
    leaks = LeakCounter({name: (sentence_key(codec.words(row[0], 0)) for row in rows)})
    training = corpus.folder / ENCODED_FILES[-codec.sides].format("train")
    with training.open(encoding="utf-8", newline="\n") as lines:
        for line in lines:
            leaks.see(sentence_key(codec.joined(line)))
    return leaks.counts[name]
