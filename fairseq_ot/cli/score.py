"""`fairseq-ot score`: scores and significance for text files or fairseq-generate's output."""

import argparse
import json
from statistics import fmean
from typing import Any

from fairseq_ot.cli.texts import read_texts, warn
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.options import METRICS, TOKENIZERS, ScoreOptions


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


def run(args: argparse.Namespace) -> None:
    from fairseq_ot.evaluation.inputs import line_up
    from fairseq_ot.evaluation.significance import signature, significance
    from fairseq_ot.evaluation.systems import score_systems

    options = _options(args)
    groups = _group(args.hypotheses, args.seeds_per_system)
    texts = line_up(read_texts(args.ref + args.hypotheses), args.ref)
    outputs, references = ({n: texts[n] for n in names} for names in (args.hypotheses, args.ref))
    result = score_systems(outputs, references, options)
    for warning in result.warnings:
        warn(warning)

    scored = [[result.systems[name] for name in group] for group in groups]
    signatures = dict(result.signatures)
    if len(scored) > 1:
        signatures["significance"] = signature(args.seeds_per_system)
    outcomes = [significance(seeds, scored[0]) for seeds in scored[1:]]
    p_values = [{key: outcome.p for key, outcome in each.items()} for each in outcomes]
    systems = [
        _describe(names, [seed.scores for seed in seeds], p)
        for names, seeds, p in zip(groups, scored, [{}, *p_values], strict=True)
    ]
    if args.json:
        print(json.dumps({"systems": systems, "signatures": signatures}, indent=2))
    else:
        _print_table(systems, signatures, args.seeds_per_system)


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


def _group(names: list[str], size: int) -> list[list[str]]:
    if size < 1 or len(names) % size:
        raise UserError(
            f"{len(names)} files do not make systems of {size} seeds each; "
            "give every system --seeds-per-system files"
        )
    return [names[start : start + size] for start in range(0, len(names), size)]


def _describe(
    names: list[str], seeds: list[dict[str, float]], p_values: dict[str, float]
) -> dict[str, Any]:
    from fairseq_ot.reporting.table import spread

    values = {key: [seed[key] for seed in seeds] for key in seeds[0]}
    system: dict[str, Any] = {
        "name": ", ".join(names),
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
            rows.append([table.Cell("  p"), *(table.Cell(f"{p:.4f}") for p in p_values.values())])
    notes = [table.SPREAD_NOTE] if seeds > 1 else []
    if len(systems) > 1:
        notes += table.significance_notes("the first system", [seeds])
    header = ["System", *map(table.score_name, baseline)]
    print_table(table.Table("Scores", header, 1, [rows], notes), signatures)
