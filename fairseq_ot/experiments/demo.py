"""The demo: the built-in `demo` recipe on all cores, and some of its translations."""

from itertools import islice
from pathlib import Path

from fairseq_ot.corpora import PreparedCorpus, read_lines
from fairseq_ot.experiments.devices import usable_cores
from fairseq_ot.experiments.plan import plan_runs
from fairseq_ot.experiments.recipes import built_in_folder, load_recipe
from fairseq_ot.experiments.runner import Request


def demo_request(out: Path) -> Request:
    return Request(load_recipe(str(built_in_folder() / "demo.yaml")), out, jobs=usable_cores())


def first_translations(request: Request, count: int = 3) -> list[dict[str, str]]:
    """The first test sentences, not chosen ones: source, reference and each method's output."""
    folder = request.folder
    corpus = PreparedCorpus.load(folder.text)
    files = {"source": corpus.sources("test"), "reference": corpus.references("test")}
    files |= {run.system: folder.model(run).hypotheses("test") for run in plan_runs(request.recipe)}
    rows = zip(*map(read_lines, files.values()), strict=True)
    return [dict(zip(files, row, strict=True)) for row in islice(rows, count)]
