"""`fairseq-ot score`: scores and significance for text files or fairseq-generate's output."""

import argparse
import contextlib
import json
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from fairseq_ot.cli.texts import read_texts, warn
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.options import METRICS, TOKENIZERS, ScoreOptions

if TYPE_CHECKING:
    from fairseq_ot.reporting import Results
    from fairseq_ot.reporting.scoring import Output, Split

_REPORT = ("examples.json", "report.html", "report.md", "report.tex", "figures", "tables")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "hypotheses",
        nargs="+",
        metavar="HYP",
        help="one sentence per line, or raw fairseq-generate output; the first is the baseline",
    )
    add("--ref", nargs="+", action="extend", required=True, help="one or more reference files")
    add(
        "--metrics",
        nargs="+",
        choices=METRICS,
        default=ScoreOptions.metrics,
        help="default: bleu chrf",
    )
    add(
        "--seeds-per-system",
        type=int,
        default=1,
        metavar="N",
        help="take each N files in a row as one system's seeds, and give their mean and spread",
    )
    add("--names", nargs="+", metavar="NAME", help="one for each system (default: its files)")
    add(
        "--language",
        metavar="CODE",
        help="the references' language; chooses BLEU's tokenizer, ROUGE's stemming (English, or "
        "no language) and BERTScore's model",
    )
    add(
        "--tokenize",
        choices=TOKENIZERS,
        help="BLEU's tokenizer (default: 13a, or by language or script)",
    )
    add("--lowercase", action="store_true", help="ignore case in BLEU and chrF")
    add(
        "--bertscore-model",
        metavar="MODEL",
        help="a Hugging Face name or a folder (default: multilingual BERT, or by language)",
    )
    add("--bertscore-layer", type=int, metavar="N", help="default: the model's tuned layer")
    add("--bertscore-rescale", action="store_true", help="rescale with the language's baseline")
    add(
        "--as-given",
        action="store_true",
        help="score the text as it stands, even if it is in pieces or in unlike forms",
    )
    add("--json", action="store_true", help="print JSON in place of the table")
    add = parser.add_argument_group("a report, as a recipe writes it").add_argument
    add("--report", type=Path, metavar="DIR", help="write it here, and print the verdict")
    add("--src", metavar="FILE", help="the source sentences: adds scores by length, and examples")
    add(
        "--logs",
        nargs="+",
        action="extend",
        metavar="LOG",
        help="what fairseq-train printed for each HYP, in the same order: adds curves and times",
    )
    add("--split", default="test", metavar="NAME", help="the scored set's name (default: test)")


def run(args: argparse.Namespace) -> None:
    from fairseq_ot.reporting import Results, write_report
    from fairseq_ot.reporting.examples import save_examples
    from fairseq_ot.reporting.scoring import add_scores

    options, names = _options(args), _names(args)
    _check_report(args, names)
    # Without a report, two systems may be the same file.
    methods = names if args.report else list(map(str, range(len(names))))
    sources = [args.src] if args.src else []
    files = read_texts(args.ref + args.hypotheses + sources, sources)
    split, outputs = _line_up(args, files, methods)
    results = Results([], baseline=methods[0], settings={"command": "score"})
    if args.report:
        from fairseq_ot.experiments.own_runs import describe

        describe(results, outputs, files, args.logs or [])
    examples = add_scores(results, split, outputs, options)
    if args.report:
        results.save(args.report / "results.json")
        save_examples(examples, args.report / "examples.json")
        write_report(results, args.report, examples)
    if args.report and not args.json:
        _print_report(results, args.report)
        return
    for warning in results.warnings:
        warn(warning.removeprefix(f"on {split.name}, "))
    systems = [_describe(results, *each) for each in zip(methods, names, strict=True)]
    if args.json:
        print(json.dumps({"systems": systems, "signatures": results.signatures}, indent=2))
    else:
        _print_table(systems, results.signatures, args.seeds_per_system)


def _options(args: argparse.Namespace) -> ScoreOptions:
    tuned = args.bertscore_model or args.bertscore_layer is not None or args.bertscore_rescale
    if tuned and "bertscore" not in args.metrics:
        raise UserError("the --bertscore-* flags need bertscore among --metrics; add it")
    return ScoreOptions(
        metrics=args.metrics,
        language=args.language,
        tokenize=args.tokenize,
        lowercase=args.lowercase,
        bertscore_model=args.bertscore_model,
        bertscore_layer=args.bertscore_layer,
        bertscore_rescale=args.bertscore_rescale,
        as_given=args.as_given,
    )


def _names(args: argparse.Namespace) -> list[str]:
    from fairseq_ot.reporting.table import one_line

    files, size = args.hypotheses, args.seeds_per_system
    if size < 1 or len(files) % size:
        raise UserError(
            f"{len(files)} files do not make systems of {size} seeds each; "
            "give every system --seeds-per-system files"
        )
    names = [", ".join(files[start : start + size]) for start in range(0, len(files), size)]
    if args.names and len(args.names) != len(names):
        raise UserError(
            f"--names has {len(args.names)} name(s) for {len(names)} system(s) of {size} file(s) "
            "each; give one for each system, and check --seeds-per-system"
        )
    return [one_line(name).strip() for name in args.names] if args.names else names


def _check_report(args: argparse.Namespace, names: list[str]) -> None:
    """Refuse before any work. Nothing is written over but an earlier report of this command."""
    from fairseq_ot.reporting import Results

    folder, logs = args.report, args.logs or []
    if not folder:
        if args.src or logs:
            raise UserError("--src and --logs add to a report; give --report DIR too")
        return
    if not all(names) or len(set(names)) < len(names):
        raise UserError("each system of a report needs a name of its own; give them in --names")
    if logs and not len(logs) == len(set(logs)) == len(args.hypotheses):
        raise UserError(
            f"--logs names {len(set(logs))} different file(s) for {len(args.hypotheses)} outputs; "
            "give each output's own training log, in the same order"
        )
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file; give --report a folder")
    if found := [name for name in ("results.json", *_REPORT) if (folder / name).exists()]:
        with contextlib.suppress(UserError, OSError):
            if Results.load(folder / "results.json").settings.get("command") == "score":
                return
        raise UserError(
            f"{folder} has a {found[0]} that this command did not write; give --report a new folder"
        )


def _line_up(
    args: argparse.Namespace, files: dict[str, list[str]], methods: list[str]
) -> tuple["Split", list["Output"]]:
    from fairseq_ot.evaluation.generate_output import is_generate_output
    from fairseq_ot.evaluation.inputs import line_up
    from fairseq_ot.evaluation.pieces import join_pieces
    from fairseq_ot.reporting.scoring import Output, Split
    from fairseq_ot.reporting.table import one_line

    if args.src and is_generate_output(files[args.src]):
        raise UserError(f"{args.src} is fairseq-generate output; give --src the raw source file")
    texts, size = line_up(files, args.ref), args.seeds_per_system
    split = Split(
        one_line(args.split),
        join_pieces(texts[args.src]) if args.src else None,
        texts[args.ref[0]],
        files={name: texts[name] for name in args.ref},
    )
    return split, [
        Output(methods[index // size], index % size + 1, texts[name], file=name)
        for index, name in enumerate(args.hypotheses)
    ]


def _print_report(results: "Results", folder: Path) -> None:
    from fairseq_ot.reporting.terminal import print_signatures, show, terminal_report

    print(f"Results: {folder / 'results.json'}\nReport:  {folder / 'report.html'}")
    print_signatures(results.signatures)
    print(flush=True)
    show(terminal_report(results))


def _describe(results: "Results", method: str, name: str) -> dict[str, Any]:
    from fairseq_ot.reporting.table import spread

    seeds = [row.scores for row in results.rows if row.method == method]
    p_values = next((each.p_values for each in results.comparisons if each.method == method), {})
    values = {key: [seed[key] for seed in seeds] for key in seeds[0]}
    system: dict[str, Any] = {
        "name": name,
        "scores": {key: fmean(each) for key, each in values.items()},
        "p_values": p_values,
    }
    if len(seeds) > 1:
        system["spread"] = {key: spread(each) for key, each in values.items()}
        system["seeds"] = values
    return system


def _print_table(systems: list[dict[str, Any]], signatures: dict[str, str], seeds: int) -> None:
    from fairseq_ot.reporting import table
    from fairseq_ot.reporting.terminal import print_table

    baseline = systems[0]["scores"]
    rows = []
    for system in systems:
        p_values = system["p_values"]
        row = [table.Cell(system["name"])]
        for key, score in system["scores"].items():
            mark = table.significance_mark(p_values.get(key), score - baseline[key])
            row.append(table.mean_cell(system.get("seeds", {}).get(key, [score]), mark=mark))
        rows.append(row)
        if p_values:
            in_order = map(p_values.get, system["scores"])
            rows.append([table.Cell("  p"), *(table.Cell(f"{p:.4f}") for p in in_order)])
    notes = [table.SPREAD_NOTE] if seeds > 1 else []
    if len(systems) > 1:
        notes += table.significance_notes("the first system", [seeds])
    header = ["System", *map(table.score_name, baseline)]
    print_table(table.Table("Scores", header, 1, [rows], notes), signatures)
