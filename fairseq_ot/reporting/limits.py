"""What the verdict says about the run as a whole, whichever method won."""

from collections.abc import Iterator, Sequence

from fairseq_ot.reporting.choice import Choice
from fairseq_ot.reporting.gaps import Gap, used_bootstrap
from fairseq_ot.reporting.settings import tried_decodings
from fairseq_ot.reporting.systems import VALID, grouped, listed, system_name
from fairseq_ot.reporting.tables import unofficial_facts

_WARNINGS_QUOTED = 3


def divergences(choice: Choice) -> Iterator[str]:
    """For the headline: of the systems that it is about, and of methods that have no scores."""
    for name, runs in grouped(choice.results.trainings, system_name).items():
        lost = {run.seed for run in runs if run.diverged_at}
        if not lost or name not in choice.contenders.get(runs[0].method, [name]):
            continue
        scored = {row.seed for row in choice.systems.get(name, [])}
        share = f"{len(lost)} of its {len(scored | {run.seed for run in runs})} seeds"
        if not scored:
            yield f"{name} diverged on every seed, and has no score."
        elif lost & scored:  # a user's own outputs, which may be from an earlier checkpoint
            yield f"{name} diverged on {share}."
        else:
            yield f"{name} diverged on {share}, which its score leaves out."


def limits(choice: Choice, gaps: Sequence[Gap]) -> Iterator[str]:
    """The verdict's last paragraph. `gaps` are those that it gave."""
    results, rows = choice.results, next(iter(choice.systems.values()))
    yield from _settings(choice)
    if any(len(gap.by_seed) == 1 for gap in gaps):
        yield (
            "A gap on one seed is between two models, not two methods: another seed may "
            "reverse it, so run three before you rely on it."
        )
    if gaps and len({frozenset(row.seed for row in own) for own in choice.systems.values()}) > 1:
        yield (
            "The systems' seeds differ. A gap is taken on the seeds that both sides have, if "
            "any, and so need not be the difference of their means."
        )
    if lost := [(system_name(run), run.seed) for run in results.trainings if run.diverged_at]:
        names = listed(f"{name} seed {seed}" for name, seed in lost)
        is_scored = any((system_name(row), row.seed) in lost for row in results.rows)
        ending = "" if is_scored else ", and the scores leave that out"
        yield f"Training diverged for {names}{ending}."
    if gaps and not results.trainings:
        yield "No training logs were given, so a gap may come from longer training."
    if unseen := rows[0].unseen:
        yield (
            f"{unseen.total - unseen.sentences:,} of the {unseen.total:,} {choice.split} "
            "sentences occur in the training text."
        )
    if len({row.inverse_temperature for row in results.rows}) > 1:
        yield "Each system samples at the temperature that was best in validation."
    if choice.split == VALID:
        lack = "No test set was scored" if len(choice.splits) == 1 else "No test set is judged"
        yield f"{lack}, so a choice among these methods still needs one."
    if gaps and results.first_stages:
        yield "Times leave out the first stage, which all methods share."
    if gaps and used_bootstrap(results):
        yield "These p-values are from the paired bootstrap of version 0.1."
    if unofficial_facts(results):
        yield "This is not the official corpus, so published scores are not comparable."
    unsaid = [text for text in results.failures if not (lost and " diverged: " in text)]
    warnings = unsaid + results.warnings
    yield from (f"Warning: {text.rstrip('.')}." for text in warnings[:_WARNINGS_QUOTED])
    if rest := warnings[_WARNINGS_QUOTED:]:
        yield f"The report has {len(rest)} more warning(s)."


def _settings(choice: Choice) -> Iterator[str]:
    if choice.chosen:
        yield f"Validation chose {listed(choice.chosen)}; the tables have the other settings."
    if flags := tried_decodings(choice.results):
        yield f"Each system decodes with the {listed(flags)} that did best for it in validation."
    if unchosen := [method for method, names in choice.contenders.items() if len(names) > 1]:
        yield (
            f"Without validation scores, no setting of {listed(unchosen)} could be chosen; add "
            "valid to splits."
        )
        if choice.results.baseline in unchosen:
            yield f"The baseline is given its best on {choice.split}, which can only flatter it."
