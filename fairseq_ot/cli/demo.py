"""`fairseq-ot demo`: the whole job on a built-in synthetic corpus, without the network."""

import argparse
from itertools import islice
from pathlib import Path

from fairseq_ot.cli.run import show_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="a run goes on where this stopped"
    )


def run(args: argparse.Namespace) -> None:
    from fairseq_ot.corpora import PreparedCorpus, read_lines
    from fairseq_ot.experiments.launch.devices import usable_cores
    from fairseq_ot.experiments.recipe.loading import built_in_folder, load_recipe
    from fairseq_ot.experiments.runner import run_study
    from fairseq_ot.experiments.store.study import Study

    study = Study(load_recipe(str(built_in_folder() / "demo.yaml")), args.out, jobs=usable_cores())
    results = run_study(study)
    corpus = PreparedCorpus.load(study.folder.text)
    files = {"source": corpus.sources("test"), "reference": corpus.references("test")}
    files |= {
        model.system: model.hypotheses("test") for model in filter(study.is_done, study.models)
    }
    print("Sample translations, of the first test sentences:\n")
    for row in islice(zip(*map(read_lines, files.values()), strict=True), 3):
        print(*(f"  {name:<10} {text}\n" for name, text in zip(files, row, strict=True)), sep="")
    if results:
        show_results(study, results, args.out)
