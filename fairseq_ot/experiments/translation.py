"""Translating new text with a finished run's model, through the stock `fairseq-generate`."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.generate_output import parse_generate_output
from fairseq_ot.experiments import commands
from fairseq_ot.experiments.finished import FinishedModel
from fairseq_ot.experiments.lengths import added_positions, room_for, room_for_longest
from fairseq_ot.experiments.progress import Display, Update
from fairseq_ot.experiments.schema import Flags

_SENTENCES_WORTH_A_BAR = 200
_UNKNOWN_SHARE_WORTH_A_WARNING = 0.1


def translate(
    model: FinishedModel, lines: Sequence[str], display: Display, *, raw: bool = True
) -> list[str]:
    """One output for each line. A line without words gives an empty one.

    Without `raw`, the lines are written as the corpus is, and the outputs as its references are.
    """
    encoded = (model.corpus.encode(line, "source", raw=raw).split() for line in lines)
    sources = {index: tokens for index, tokens in enumerate(encoded) if tokens}
    if not sources:
        return [""] * len(lines)
    limit = _source_limit(model)
    _warn_of_long_lines(sources, limit, display)
    _warn_of_unknown_tokens(model, list(sources.values()), display)
    text = "".join(" ".join(tokens[:limit]) + "\n" for tokens in sources.values())
    with tempfile.TemporaryDirectory(prefix="fairseq-ot-") as scratch:
        data, flags = _dataset(model, text, Path(scratch))
        flags = model.flags | flags | {"path": model.checkpoint}
        argv = [*commands.program("generate"), str(data), *commands.arguments(flags)]
        outputs = dict(zip(sources, _generate(argv, len(sources), display), strict=True))
    cleaned = (model.cleaned(outputs.get(index, "")) for index in range(len(lines)))
    return [tokens and model.corpus.decode(tokens, detokenize=raw) for tokens in cleaned]


def _source_limit(model: FinishedModel) -> int:
    """The most tokens of a line that the model reads."""
    longest = model.corpus.max_tokens  # two short of fairseq's default positions
    positions = int(model.flags.get("max-source-positions") or longest + 2)
    return min(longest, positions - added_positions(model.flags))


def _warn_of_long_lines(sources: dict[int, list[str]], limit: int, display: Display) -> None:
    if long := [index + 1 for index, tokens in sources.items() if len(tokens) > limit]:
        display.say(
            f"fairseq-ot: warning: the model reads {limit:,} tokens of a line, so {len(long):,} "
            f"line(s) were cut, first line {long[0]:,}; put one sentence on each line"
        )


def _warn_of_unknown_tokens(
    model: FinishedModel, sources: list[list[str]], display: Display
) -> None:
    with (model.folder.binary / "dict.src.txt").open(encoding="utf-8", newline="\n") as entries:
        known = {entry.partition(" ")[0] for entry in entries}
    share = sum(token not in known for line in sources for token in line) / sum(map(len, sources))
    if share > _UNKNOWN_SHARE_WORTH_A_WARNING:
        display.say(
            f"fairseq-ot: warning: {share:.0%} of the input's tokens are unknown to the model; "
            f"check that the text is like its training sources ({model.corpus.config.source})"
        )


def _dataset(model: FinishedModel, text: str, scratch: Path) -> tuple[Path, Flags]:
    """A data folder whose chosen split has the sources `text`, and the flags that read it.

    fairseq's length limit depends on a sentence's batch, and batches depend on the references. So
    a set that the run holds is read from there, which repeats the run's output exactly.
    """
    content, batch = text.encode(), model.flags.get("max-tokens")
    for split in model.corpus.sizes.keys() - {"train"}:
        held = model.folder.text / f"{split}.src"
        if held.is_file() and held.read_bytes() == content:
            batch = room_for_longest(batch, model.folder, split) or batch
            return model.folder.binary, {"gen-subset": split, "max-tokens": batch}
    (scratch / "test.src-tgt.src").write_bytes(content)
    for name in ("dict.src.txt", "dict.tgt.txt"):
        shutil.copyfile(model.folder.binary / name, scratch / name)
    batch = room_for(batch, max(len(line.split()) for line in text.split("\n"))) or batch
    return scratch, {"gen-subset": "test", "dataset-impl": "raw", "max-tokens": batch}


def _generate(argv: list[str], count: int, display: Display) -> list[str]:
    environment = {**os.environ, "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}
    hypotheses, done, last = [], set(), ""
    with (
        Popen(argv, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, env=environment) as process,
        _progress(display, count) as update,
    ):
        try:
            for printed in process.stdout or ():
                last = printed.decode(errors="replace").rstrip("\r\n") or last
                if last.startswith("D-"):
                    hypotheses.append(last)
                    done.add(last.partition("\t")[0])
                    update(f"{len(done):,} of {count:,} lines", len(done) / count)
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise UserError(
            f"fairseq-generate failed with status {process.returncode} ({last[:300]}); check that "
            "the run folder is whole, or try --cpu"
        )
    return parse_generate_output(hypotheses, "the output of fairseq-generate", count)


@contextmanager
def _progress(display: Display, count: int) -> Iterator[Update]:
    if count < _SENTENCES_WORTH_A_BAR:
        yield lambda status, done: None
        return
    with display.bars, display.task(f"Translating {count:,} lines") as update:
        yield update
