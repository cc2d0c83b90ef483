"""Word links for a run's first 1,000 validation pairs, for `fairseq-ot align --gold`.

Needs `pip install eflomal` (Östling and Tiedemann 2016), which learns from the training pairs too.
A link is kept if both directions find it. These are a program's links, and vary a little by run.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from eflomal import Aligner

from fairseq_ot.corpora import PreparedCorpus, read_lines

PAIRS = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder with tokenized text")
    parser.add_argument("out", type=Path, help="a folder for pairs.txt and links.txt")
    options = parser.parse_args()
    text = options.run / "data" / "text"
    join = PreparedCorpus.load(text).codec.joined
    sources, targets = (
        [
            join(line)
            for split, count in (("valid", PAIRS), ("train", None))
            for line in itertools.islice(read_lines(text / f"{split}.{side}"), count)
        ]
        for side in ("src", "tgt")
    )
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("forward", "reverse")]
        Aligner().align(sources, targets, *map(str, files))
        forward, reverse = (file.read_text().splitlines()[:PAIRS] for file in files)
    links = (set(a.split()) & set(b.split()) for a, b in zip(forward, reverse, strict=True))
    pairs = zip(sources[:PAIRS], targets[:PAIRS], strict=True)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "links.txt").write_text("".join(f"{' '.join(sorted(x))}\n" for x in links))
    (options.out / "pairs.txt").write_text("".join(f"{a} ||| {b}\n" for a, b in pairs), "utf-8")


if __name__ == "__main__":
    main()
