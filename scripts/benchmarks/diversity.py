"""BLEU and Self-BLEU of orders 2 to 5, beside NLTK and as the sets grow. One thread, CPU time."""

import argparse
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from timing import interleaved_times, print_table

from fairseq_ot.corpora import read_lines
from fairseq_ot.evaluation.diversity import measure_diversity

CORPORA = os.environ.get("FAIRSEQ_OT_TEST_CORPORA")
NEWS = Path(CORPORA or Path(__file__).resolve().parents[3] / "shared/corpora") / "emnlp2017_news"
SIZES = (1000, 2000, 5000, 10000)
PEER_SIZE = 500


def nltk_scores(samples: list[str], references: list[str]) -> np.ndarray:
    """(2, orders). NLTK does all orders in one pass, which is quicker than Texygen's pass each."""
    ours, theirs = ([line.split() for line in lines] for lines in (samples, references))
    bleu = partial(
        sentence_bleu,
        weights=[(1 / n,) * n for n in range(2, 6)],
        smoothing_function=SmoothingFunction().method1,
    )
    scores = [[bleu(theirs, s), bleu(ours[:i] + ours[i + 1 :], s)] for i, s in enumerate(ours)]
    return np.mean(scores, axis=0)


def beside_nltk(samples: list[str], references: list[str]) -> None:
    """NLTK takes too long to run more than once."""
    start = time.process_time()
    expected = nltk_scores(samples, references)
    theirs = time.process_time() - start
    call = partial(measure_diversity, samples, references)
    ours = interleaved_times({"ours": call}, clock=time.process_time)["ours"]
    result = call()
    error = np.abs(expected - [list(result.bleu.values()), list(result.self_bleu.values())]).max()
    sets = f"{len(samples)} × {len(references)}"
    print_table(
        ["Samples × references", "NLTK, s", "fairseq-ot, s", "Speed over NLTK", "Largest error"],
        [[sets, f"{theirs:.1f}", f"{ours:.3f}", f"{theirs / ours:,.0f}×", f"{error:.0e}"]],
    )


def growth(samples: list[str], references: list[str]) -> None:
    calls = {str(n): partial(measure_diversity, samples[:n], references[:n]) for n in SIZES}
    seconds = interleaved_times(calls, rounds=5, clock=time.process_time)
    print_table(
        ["Samples, and references", "Seconds", "µs per sample"],
        ([f"{int(n):,}", f"{s:.3f}", f"{1e6 * s / int(n):.0f}"] for n, s in seconds.items()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", nargs="?", type=Path, default=NEWS / "train_sample.txt.gz")
    parser.add_argument("--ref", type=Path, default=NEWS / "test_emnlp.txt.gz")
    args = parser.parse_args()
    if not (args.samples.is_file() and args.ref.is_file()):
        parser.error("give a file of samples and --ref, or set FAIRSEQ_OT_TEST_CORPORA")
    samples, references = list(read_lines(args.samples)), list(read_lines(args.ref))
    if min(len(samples), len(references)) < SIZES[-1]:
        parser.error(f"each file needs {SIZES[-1]:,} lines")
    beside_nltk(samples[:PEER_SIZE], references[:PEER_SIZE])
    growth(samples, references)


if __name__ == "__main__":
    main()
