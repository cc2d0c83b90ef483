"""How often two equal methods get a †. Each model draws every sentence from three real systems."""

import argparse

import numpy as np
from scoring import WMT17

from fairseq_ot.corpora import read_lines
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.scorer import Scorer
from fairseq_ot.evaluation.significance import LEVEL, significance
from fairseq_ot.evaluation.statistics import Statistics, SystemScores

# The number of seeds, and whether they differ in quality.
CASES = (1, False), (3, False), (1, True), (3, True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--comparisons", type=int, default=1000)
    parser.add_argument("--sentences", type=int, default=500)
    parser.add_argument("--cases", type=int, default=len(CASES), help="run only the first few")
    args = parser.parse_args()
    scorer = Scorer([list(read_lines(WMT17 / "ref.de.gz"))], ScoreOptions(["bleu"]))
    real = [
        scorer.score(list(read_lines(path))).statistics["bleu"]
        for path in sorted(WMT17.glob("newstest*"))
    ]
    values = np.stack([each.values for each in real])
    generator = np.random.default_rng(0)

    def model(lines: np.ndarray, seeds_differ: bool) -> SystemScores:
        """If seeds differ, each favours the systems in its own way, and so is better or worse."""
        shares = generator.dirichlet(np.ones(len(real))) if seeds_differ else None
        drawn = values[generator.choice(len(real), len(lines), p=shares), lines]
        return SystemScores({"bleu": Statistics(drawn, real[0].combine, real[0].score_each)})

    for seeds, seeds_differ in CASES[: args.cases]:
        marks = 0
        for _ in range(args.comparisons):
            lines = generator.choice(values.shape[1], args.sentences, replace=False)
            sides = ([model(lines, seeds_differ) for _ in range(seeds)] for _ in range(2))
            marks += significance(*sides)["bleu"].p < LEVEL
        kind = "differ in quality" if seeds_differ else "are equally good"
        print(f"{seeds} seed(s) that {kind}: {marks} of {args.comparisons} marked", flush=True)


if __name__ == "__main__":
    main()
