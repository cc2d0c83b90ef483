"""From a recipe to a report. `runner.run_study` is the place to start reading.

    recipe/   `Recipe`: the YAML, merged and checked, and each method's flags
    store/    `Study` and its `Model`s, in a run folder
    launch/   `Command`, and the devices and processes that run one
    stages/   check, prepare, distill, train, tune, generate, score: functions of a `Study`

Beside them are `dry_run`, `translation` for `fairseq-ot translate`, and `repeats`, which tidies the
output of non-autoregressive models.

The public interface is `fairseq-ot run`, the recipe keys and the run folder. Models are trained
and decoded by fairseq's own commands, in other processes.
"""

# What --stages chooses from. `check` always runs, and `distill` is a part of "prepare".
STAGES = ("prepare", "train", "generate", "score", "report")
