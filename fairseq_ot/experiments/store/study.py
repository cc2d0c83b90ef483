"""A recipe, its run folder and its models. Every stage is a function of this."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from fairseq_ot.corpora import Inputs
from fairseq_ot.errors import UserError
from fairseq_ot.experiments import STAGES
from fairseq_ot.experiments.launch import devices
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.launch.progress import Display
from fairseq_ot.experiments.launch.supervisor import Supervisor
from fairseq_ot.experiments.recipe import flags
from fairseq_ot.experiments.recipe.flags import System
from fairseq_ot.experiments.recipe.schema import Recipe
from fairseq_ot.experiments.store import decodings
from fairseq_ot.experiments.store.folder import RunFolder, difference, flatten
from fairseq_ot.experiments.store.history import History, in_folder
from fairseq_ot.experiments.store.marker import Marker
from fairseq_ot.experiments.store.migration import migrated
from fairseq_ot.experiments.store.model import Model, by_system
from fairseq_ot.files import expand_home
from fairseq_ot.installation.gpus import require_usable_gpus

T = TypeVar("T")


class Study:
    """Making one reads the folder and writes nothing.

    `models` are methods x swept values x seeds, in the order of the tables. `first_stages` are the
    models that they continue, one for each seed.
    """

    def __init__(
        self,
        recipe: Recipe,
        out: Path,
        data_dir: Path | None = None,
        stages: Collection[str] = STAGES,
        jobs: int = 1,
    ) -> None:
        self.folder = RunFolder(expand_home(out).resolve())
        self.stages, self.jobs = stages, jobs
        self.display = Display()
        self.supervisor = Supervisor(self.display.say)

        self.marker = migrated(Marker.read(self.folder), recipe, self.folder)
        recorded = Model.recorded(self.folder, self.marker)
        self.recipe = recipe = in_folder(recipe, self.marker.kept, recorded)
        history = History(recipe, recorded)
        self.inputs = Inputs(recipe.data, data_dir)

        systems = flags.systems(recipe)
        first = list(filter(None, [flags.first_stage(recipe)]))
        self.systems = {system.name: system for system in [*first, *systems]}
        on_cpu = all(system.settings.get("cpu") for system in self.systems.values())
        if self.wants("train", "generate") and not on_cpu:
            require_usable_gpus()
        # Those that use nothing of `user_dir`, as far as fairseq has been asked.
        self.stock_systems: set[str] = set()
        # Those whose criterion has the flags for CUDA graphs. Only fairseq can tell of a plugin's.
        self.graph_systems = {
            name
            for name, each in self.systems.items()
            if each.settings["criterion"] in flags.OUR_CRITERIONS
        }

        self.precision = history.precision([*first, *systems])
        self.cuda_graphs = history.cuda_graphs(systems)
        seeds = {each.name: recipe.method_seeds.get(each.method, recipe.seeds) for each in systems}
        firsts = {
            seed: self._model(history, system, seed, None)
            for system in first
            for seed in dict.fromkeys(seed for each in seeds.values() for seed in each)
        }
        self.first_stages = list(firsts.values())
        self.models = [
            self._model(history, system, seed, firsts.get(seed))
            for system in systems
            for seed in seeds[system.name]
        ]
        self._check_models()
        self.choose_decoding()

    @property
    def all_models(self) -> list[Model]:
        return [*self.first_stages, *self.models]

    def wants(self, *stages: str) -> bool:
        return any(stage in self.stages for stage in stages)

    @property
    def training_data(self) -> Path:
        return self.folder.distilled_binary if self.recipe.distill_from else self.folder.binary

    @property
    def plugin(self) -> Path | None:
        """The recipe's `user_dir`, or the run folder's copy of it if the original is gone."""
        if not self.recipe.user_dir:
            return None
        source = Path(self.recipe.user_dir)
        stored = self.folder.plugins / source.name
        return stored if stored.exists() and not source.exists() else source

    def to_train(self) -> list[Model]:
        """The models, and before them the first stages, that this run will train."""
        waiting = [model for model in self.models if self.wants("train") and not model.is_trained]
        needed = [model.first_stage for model in waiting]
        firsts = [model for model in self.first_stages if model in needed and not model.is_trained]
        return [*firsts, *waiting]

    def missing_outputs(self, model: Model) -> list:
        """The splits, or a language model's inverse temperatures, that have no output yet."""
        if self.recipe.is_language_model:
            alphas = self.recipe.sample.inverse_temperatures
            return [alpha for alpha in alphas if not model.samples(alpha).exists()]
        return [each for each in self.recipe.scored_splits if not model.hypotheses(each).exists()]

    def missing_trials(self, model: Model) -> list[decodings.Trial]:
        trials = decodings.trials(self.recipe, model)
        return [trial for trial in trials if trial.score(self.recipe) is None]

    def choose_decoding(self) -> None:
        """Give `models` the values of `sweep_generate` that their trials have chosen so far."""
        self.models = decodings.as_chosen(self.recipe, self.models)

    @property
    def ensembles(self) -> list[decodings.Ensemble]:
        return decodings.ensembles(self.models) if self.recipe.ensemble else []

    def is_done(self, model: Model) -> bool:
        """Whether the model is trained and has every output, made with the recipe's settings."""
        if isinstance(model, decodings.Ensemble):
            is_ready = all(map(self.is_done, model.members))
        else:
            is_ready = model.is_trained and not self.missing_trials(model)
        return is_ready and not model.stale_outputs and not self.missing_outputs(model)

    def slots(self, tasks: int) -> list[Slot]:
        """The machine, shared between as many of that many tasks as run at once."""
        if self.jobs > 1 and self.recipe.launch.nodes > 1:
            raise UserError("jobs on several nodes would meet at one rendezvous; use --jobs 1")
        on_cpu = bool(self.recipe.train.get("cpu"))
        gpus = [] if on_cpu else devices.visible_gpus()
        slots = devices.share(gpus, devices.usable_cores(), min(self.jobs, tasks))
        return [replace(slot, hides_gpus=on_cpu) for slot in slots]

    def for_each(self, items: Sequence[T], work: Callable[[T, Slot], None]) -> None:
        """Work through `items`, `jobs` at a time."""
        if items:
            self.supervisor.each(items, self.slots(len(items)), work)

    def jobs_advice(self) -> str | None:
        """What to tell a user who splits each model over GPUs that could train several at once."""
        models = sum(not model.is_first_stage for model in self.to_train())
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

    def graphs_warning(self) -> str | None:
        """For a method that joined a folder with CUDA graphs, and goes without them."""
        models = by_system(self.models if self.cuda_graphs and not self.recipe.cuda_graphs else ())
        names = [n for n, m in models.items() if m.flags["criterion"] not in flags.OUR_CRITERIONS]
        if not names:
            return None
        return (
            f"the other methods train with CUDA graphs, and {', '.join(names)} without, so their "
            "times cannot be compared"
        )

    def history_note(self) -> str | None:
        """What this run takes from its folder, in the place of today's defaults."""
        trainings = ("train", "method_flags", "first_stage")
        kept = dict(flatten({k: v for k, v in self.recipe.kept().items() if k not in trainings}))
        for model in by_system(self.all_models).values():
            own = self.marker.default_flags("train", model.flags["criterion"])
            own = {flag: value for flag, value in own.items() if flag not in model.flags}
            section = "first_stage" if model.is_first_stage else "train"
            kept |= flatten({section: own | self.systems[model.system].kept})
        if not kept:
            return None
        values = (f"{key} {'unset' if v is None else v}" for key, v in sorted(kept.items()))
        return (
            "Another version began this folder. It keeps its recorded settings where today's "
            f"defaults differ: {'; '.join(values)}."
        )

    def _model(self, history: History, system: System, seed: int, first: Model | None) -> Model:
        recipe = self.recipe
        start = flags.finetune_from(recipe, system.name, seed)
        return Model(
            self.folder,
            system.method,
            system.swept,
            seed,
            history.flags(system, seed),
            history.decoding(system, seed),
            self.precision,
            has_plugin=bool(recipe.user_dir),
            finetune_from=expand_home(start).absolute() if start and not first else None,
            first_stage=first,
            marker=self.marker,
            cuda_graphs=self.cuda_graphs,
        )

    def _check_models(self) -> None:
        """An override must not leave the end of a schedule behind, or two methods the same."""
        distinct = by_system(self.models)
        for model in by_system(m for m in self.all_models if not m.has_work).values():
            flags.check_schedule(model.system, model.flags)
            if not self.recipe.is_smoke:
                flags.check_start(model.system, model.flags)
        seen: dict[str, System] = {}
        for name, model in () if self.recipe.is_smoke else distinct.items():
            system = self.systems[name]
            other = seen.setdefault(repr(sorted(model.flags.items())), system)
            if change := difference(flags.given(other.written), flags.given(system.written)):
                flag = change.partition(" ")[0]
                if any(
                    each.settings.get(flag) != each.written.get(flag) for each in (other, system)
                ):
                    raise UserError(
                        f"--set train.{flag} would make {other.name} and {name} the same; set "
                        f"method_flags.NAME.{flag} for each, or leave one out with --methods"
                    )
