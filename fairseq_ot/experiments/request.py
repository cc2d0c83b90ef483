"""What the user asks of the runner."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_ot.errors import UserError
from fairseq_ot.experiments import conventions, devices
from fairseq_ot.experiments.devices import Slot
from fairseq_ot.experiments.folder import RunFolder
from fairseq_ot.experiments.plan import Run, first_stages, plan_runs
from fairseq_ot.experiments.schema import Recipe
from fairseq_ot.experiments.stages import STAGES
from fairseq_ot.paths import expand_home


@dataclass(frozen=True)
class Request:
    """A recipe, and where and how to run it."""

    recipe: Recipe
    out: Path
    data_dir: Path | None = None
    stages: Collection[str] = STAGES
    jobs: int = 1
    smoke: bool = False
    check_flags: bool = False  # worth its seconds for flags that no test of ours has seen

    @property
    def folder(self) -> RunFolder:
        return RunFolder(expand_home(self.out).resolve())

    @property
    def plugin(self) -> Path | None:
        """The recipe's `user_dir`, or the run folder's copy of it if the original is gone."""
        if not self.recipe.user_dir:
            return None
        source = Path(self.recipe.user_dir)
        copy = self.folder.plugins / source.name
        return copy if copy.exists() and not source.exists() else source

    def wants(self, *stages: str) -> bool:
        return any(stage in self.stages for stage in stages)

    def runs(self) -> list[Run]:
        return conventions.settled(self.recipe, self.folder, plan_runs(self.recipe))

    def to_train(self, runs: list[Run]) -> list[Run]:
        """Those of `runs`, and before them of their first stages, that this request will train."""

        def untrained(candidates: list[Run]) -> list[Run]:
            return [run for run in candidates if not self.folder.model(run).trained.exists()]

        waiting = untrained(runs) if self.wants("train") else []
        return [*untrained(first_stages(waiting)), *waiting]

    def slots(self, tasks: int) -> list[Slot]:
        """The machine, shared between as many of that many tasks as run at once."""
        if self.jobs > 1 and self.recipe.launch.nodes > 1:
            raise UserError("jobs on several nodes would meet at one rendezvous; use --jobs 1")
        on_cpu = bool(self.recipe.train.get("cpu"))
        gpus = [] if on_cpu else devices.visible_gpus()
        slots = devices.share(gpus, devices.usable_cores(), min(self.jobs, tasks))
        return [replace(slot, hides_gpus=on_cpu) for slot in slots]

    def jobs_advice(self, models: int) -> str | None:
        """What to tell a user who splits each model over GPUs that could train several at once."""
        launch, used = self.recipe.launch, min(self.jobs, models)
        if launch.processes or launch.nodes > 1 or not models:
            return None
        gpus = len(self.slots(1)[0].gpus)
        if (better := min(gpus, models)) <= used or gpus // used < 2:
            return None
        return (
            f"Each batch is split over {gpus // used} GPUs. Each of them still launches every "
            "operation, so small batches get little faster; --jobs "
            f"{better} trains {better} of the {models} models at once"
        )
