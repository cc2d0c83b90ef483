"""Translating new text with a finished run's model, through the stock `fairseq-generate`."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

import regex

from fairseq_ot.corpora import PreparedCorpus, read_dictionary
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.forms import record_kind
from fairseq_ot.evaluation.generate_output import parse_generate_output
from fairseq_ot.experiments.launch import devices
from fairseq_ot.experiments.launch.command import Command
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.launch.progress import Display, Update
from fairseq_ot.experiments.recipe.flags import with_room
from fairseq_ot.experiments.repeats import STUTTERS, remove_repeats
from fairseq_ot.experiments.store.folder import stored_lines, write_lines
from fairseq_ot.experiments.store.model import MOST_ADDED_TOKENS, Model
from fairseq_ot.installation.gpus import require_usable_gpus

_VISIBLE = regex.compile(r"[^\s\p{Z}\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}\u2800]")
_SENTENCES_WORTH_A_BAR = 200
_UNKNOWN_SHARE_WORTH_A_WARNING = 0.1
# fairseq's non-autoregressive models predict one of this many lengths, or differences of length.
_PREDICTED_LENGTHS = 256


def translate(
    model: Model, lines: Sequence[str], display: Display, *, raw: bool = True, cpu: bool = False
) -> list[str]:
    """One output for each line. A line with nothing to see gives an empty one.

    Without `raw`, the lines are written as the corpus is, and the outputs as its references are.
    """
    corpus = PreparedCorpus.load(model.folder.text)
    _refuse_records(lines, corpus)
    visible = ((index, line) for index, line in enumerate(lines) if _VISIBLE.search(line))
    encoded = ((index, corpus.encode(line, "source", raw=raw)) for index, line in visible)
    sources = {index: tokens for index, tokens in encoded if tokens}
    if not sources:
        return [""] * len(lines)
    sources = _fitted(model, corpus, sources, display)
    _warn_of_unknown_tokens(model, corpus, list(sources.values()), display)
    if not (cpu := cpu or bool(model.flags.get("cpu"))):
        require_usable_gpus()
    slot = Slot(() if cpu else tuple(devices.visible_gpus()), devices.usable_cores(), cpu)

    rule = model.decoding.get("remove_repeats")
    with tempfile.TemporaryDirectory(prefix="fairseq-ot-") as scratch:
        if split := _held_split(model, corpus, list(sources.values())):
            command = model.generate(split, slot)
        else:
            command = _new_text_command(model, list(sources.values()), slot, Path(scratch))
            rule = rule and STUTTERS
        command = command.with_flags({"cpu": True, "fp16": None} if cpu else {})
        translations = _generate(command, slot, len(sources), display)
    outputs = [""] * len(lines)
    for (index, source), tokens in zip(sources.items(), translations, strict=True):
        outputs[index] = corpus.decode(remove_repeats(tokens, source, corpus, rule), detokenize=raw)
    return outputs


def source_limit(model: Model, corpus: PreparedCorpus) -> int:
    """The most tokens of a line that the model reads, and can answer in full."""
    longest = corpus.max_tokens  # two short of fairseq's default positions
    positions = int(model.decoding_flags.get("max-source-positions") or longest + 2)
    if not (model.is_autoregressive or model.flags.get("pred-length-offset")):
        positions = min(positions, _PREDICTED_LENGTHS - 1)
    return min(longest, positions - model.added_positions)


def source_cut(model: Model, corpus: PreparedCorpus) -> tuple[int, str | None]:
    """The most tokens of a line that the model is given, and the setting that cuts a longer one."""
    limit = source_limit(model, corpus)
    if (cut := corpus.codec.source_cut) and cut <= limit:
        return cut, "data.cut_length"
    return limit, "truncate-source" if model.decoding_flags.get("truncate-source") else None


def _refuse_records(lines: Sequence[str], corpus: PreparedCorpus) -> None:
    """Unless the model was trained on such, as in generating text from data."""
    kind = record_kind(lines)
    if kind and kind != record_kind(list(stored_lines(corpus.sources("valid")))):
        raise UserError(
            f"the input holds {kind}, and the model was trained on plain text; give the sentences "
            "alone, one on each line"
        )


def _fitted(
    model: Model, corpus: PreparedCorpus, sources: dict[int, str], display: Display
) -> dict[int, str]:
    """A long line is refused, unless the recipe asked for long sources to be cut."""
    limit, asker = source_cut(model, corpus)
    long = {index: line.split() for index, line in sources.items() if len(line.split()) > limit}
    if long and not asker:
        index, tokens = next(iter(long.items()))
        others = f" (and {len(long) - 1:,} more)" if len(long) > 1 else ""
        raise UserError(
            f"line {index + 1:,}{others} has {len(tokens):,} tokens, but the model reads "
            f"{limit:,}; put one sentence on each line"
        )
    if long:
        display.say(f"{len(long):,} line(s) are cut to {limit:,} tokens, as {asker} asks")
    return sources | {index: " ".join(tokens[:limit]) for index, tokens in long.items()}


def _warn_of_unknown_tokens(
    model: Model, corpus: PreparedCorpus, sources: list[str], display: Display
) -> None:
    known = set(read_dictionary(model.folder.dictionaries["source"]))
    unknown = [token not in known for line in sources for token in line.split()]
    if (share := sum(unknown) / len(unknown)) > _UNKNOWN_SHARE_WORTH_A_WARNING:
        display.say(
            f"fairseq-ot: warning: {share:.0%} of the input's tokens are unknown to the model; "
            f"check that the text is like its training sources ({corpus.config.source})"
        )


def _held_split(model: Model, corpus: PreparedCorpus, sources: list[str]) -> str | None:
    """The run's own set that has these sources. Reading it repeats the run's output exactly.

    fairseq's length limit depends on a sentence's batch, and batches depend on the references.
    """
    for split in sorted(corpus.sizes.keys() - {"train"}):
        path = model.folder.tokens(split, "source")
        if path.is_file() and list(stored_lines(path)) == sources:
            return split
    return None


def _new_text_command(model: Model, sources: list[str], slot: Slot, scratch: Path) -> Command:
    write_lines(scratch / "new.src-tgt.src", sources)
    for path in model.folder.dictionaries.values():
        shutil.copyfile(path, scratch / path.name)
    own = model.decoding_flags
    flags: dict[str, object] = {"gen-subset": "new", "dataset-impl": "raw"}
    if "max-tokens" in own:
        longest = max(len(line.split()) for line in sources)
        flags["max-tokens"] = max(own["max-tokens"], longest + MOST_ADDED_TOKENS)
    flags |= {flag: value for flag, value in with_room(own).items() if flag not in own}
    return replace(model.generate("test", slot), subject=scratch).with_flags(flags)


def _generate(command: Command, slot: Slot, count: int, display: Display) -> list[str]:
    environment = command.environment(slot)
    hypotheses, done, last = [], set(), ""
    with (
        Popen(command.argv, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, env=environment) as process,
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
