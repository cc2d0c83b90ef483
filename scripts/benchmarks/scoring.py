"""BLEU with approximate randomization, beside sacreBLEU's. One thread, CPU time."""

import argparse
import logging
import os
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest
from timing import interleaved_times, print_table

from fairseq_ot.corpora import read_lines
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.scorer import Scorer
from fairseq_ot.evaluation.significance import TRIALS, significance

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "corpora"
WMT17 = Path(os.environ.get("FAIRSEQ_OT_TEST_CORPORA", SAMPLES)) / "wmt_en_de" / "wmt17_systems"


def ours(systems: list[list[str]], references: list[str]) -> list[float]:
    baseline, *others = map(Scorer([references], ScoreOptions(["bleu"])).score, systems)
    return [significance([other], [baseline])["bleu"].p for other in others]


def sacrebleu(systems: list[list[str]], references: list[str]) -> list[float]:
    """As its command line does it, with the references cached."""
    named = [(str(index), lines) for index, lines in enumerate(systems)]
    test = PairedTest(named, {"BLEU": BLEU(references=[references])}, None, "ar", TRIALS)
    return [result.p_value for result in test()[1]["BLEU"][1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="*", type=Path, default=sorted(WMT17.glob("newstest*")))
    parser.add_argument("--ref", type=Path, default=WMT17 / "ref.de.gz")
    args = parser.parse_args()
    if len(args.systems) < 2 or not args.ref.is_file():
        parser.error("give two systems or more and --ref, or set FAIRSEQ_OT_TEST_CORPORA")
    logging.disable(logging.INFO)
    systems = [list(read_lines(path)) for path in args.systems]
    references = list(read_lines(args.ref))

    p_values: dict[str, list[float]] = {}
    seconds = interleaved_times(
        {
            "fairseq-ot": lambda: p_values.update({"fairseq-ot": ours(systems, references)}),
            "sacreBLEU": lambda: p_values.update({"sacreBLEU": sacrebleu(systems, references)}),
        },
        rounds=3,
        clock=time.process_time,
    )
    print(f"{len(systems)} systems, {len(references):,} sentences; tokenization is cached\n")
    print_table(
        ["Scorer", "Seconds", "Speed over sacreBLEU", "P-values"],
        (
            [
                name,
                f"{spent:.2f}",
                f"{seconds['sacreBLEU'] / spent:.1f}×",
                ", ".join(f"{p:.4f}" for p in p_values[name]),
            ]
            for name, spent in seconds.items()
        ),
    )


if __name__ == "__main__":
    main()
