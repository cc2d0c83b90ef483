"""`fairseq-ot score --report` on three systems of three seeds: CPU time and peak memory.

Each model takes most of its sentences from one WMT17 system, and the rest from the other two. Every
line starts with its number and its file's own count of spaces, so that no cache gains from repeats.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from scoring import WMT17
from timing import print_table

from fairseq_ot.corpora import read_whole


def write_texts(folder: Path, size: int) -> list[str]:
    """Returns the arguments of `score`."""
    systems = [read_whole(path) for path in sorted(WMT17.glob("newstest*"))]
    references, draw = read_whole(WMT17 / "ref.de.gz"), random.Random(0)
    choices = {
        f"{name}.{seed}": [own] * 3 + systems
        for name, own in zip("abc", systems, strict=True)
        for seed in (1, 2, 3)
    }
    for spaces, (name, texts) in enumerate({"ref": [references], **choices}.items(), 1):
        lines = (
            f"{n}{' ' * spaces}{draw.choice(texts)[n % len(references)]}\n" for n in range(size)
        )
        (folder / name).write_text("".join(lines), encoding="utf-8")
    flags = "--ref ref --src ref --seeds-per-system 3 --names a b c --report report"
    return [*choices, *flags.split()]


def measure(size: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fairseq_ot", "score", *write_texts(Path(folder), size)]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the command failed")
    return [f"{size:,}", f"{usage.ru_utime + usage.ru_stime:.1f}", f"{usage.ru_maxrss / 1000:.0f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[3_000, 30_000], metavar="LINES")
    sizes = parser.parse_args().sizes
    if not WMT17.is_dir():
        parser.error("set FAIRSEQ_OT_TEST_CORPORA to the folder of corpus samples")
    print_table(["Lines", "CPU seconds", "Peak MB"], map(measure, sizes))
