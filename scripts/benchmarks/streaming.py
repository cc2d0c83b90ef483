"""Peak memory of corpus preparation at 100,000 and 1,000,000 training pairs.

The pairs are random words, five to a sentence, from a Zipf vocabulary of 30,000 for each side.
They are prepared with the default joint SentencePiece model, each size in a fresh process.
"""

import itertools
import multiprocessing
import random
import resource
import string
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from timing import print_table

from fairseq_ot.corpora import DataConfig, prepare_corpus

SIZES = (100_000, 1_000_000)
WORDS = 30_000
SENTENCE_LENGTH = 5


def write_side(path: Path, lines: int, seed: int) -> None:
    rng = random.Random(seed)
    words = [
        "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(WORDS)
    ]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, WORDS + 1)))
    with path.open("w", encoding="utf-8") as file:
        for _ in range(lines):
            file.write(" ".join(rng.choices(words, cum_weights=weights, k=SENTENCE_LENGTH)) + "\n")


def prepare(folder: Path) -> tuple[int, float, float]:
    """The pairs kept, this process's peak resident megabytes, and its CPU seconds."""
    config = DataConfig(source="de", target="en", train="train", valid="valid", test="test")
    corpus = prepare_corpus(config, folder / "corpus", folder)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    return corpus.sizes["train"], peak, time.process_time()


def measure(pairs: int) -> tuple[int, float, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed, code in enumerate(("de", "en")):
            write_side(folder / f"train.{code}", pairs, seed)
            write_side(folder / f"test.{code}", 1000, seed + 2)
            write_side(folder / f"valid.{code}", 1000, seed + 4)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            return fresh.submit(prepare, folder).result()


def main() -> None:
    results = [measure(pairs) for pairs in SIZES]
    smallest = results[0][1]
    print_table(
        ("Training pairs", "Peak memory (MB)", "Against the smallest", "CPU seconds"),
        (
            (f"{pairs:,}", f"{peak:.0f}", f"{peak / smallest:.2f}×", f"{seconds:.1f}")
            for pairs, peak, seconds in results
        ),
    )


if __name__ == "__main__":
    main()
