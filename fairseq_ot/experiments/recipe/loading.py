"""Finding a recipe and laying its parts over one another.

From weakest to strongest: the shared defaults, what the recipe `extends`, the recipe, the `smoke`
sections of all those (with --smoke), then the command line.
"""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fairseq_ot.corpora import read_lines
from fairseq_ot.errors import UserError, hint
from fairseq_ot.experiments.recipe.schema import FLAG_DEPTHS, Layer, Recipe, set_for_summaries
from fairseq_ot.experiments.recipe.yaml_text import Key, blank_keys, build, check_nodes
from fairseq_ot.files import expand_home
from fairseq_ot.reporting.results import Results

Values = dict[str, Any]

MAX_RECIPE_LINES = 5_000
MAX_RECIPE_CHARACTERS = 500_000
MAX_FILES = 100
_YAML_ERRORS = (yaml.YAMLError, OmegaConfBaseException, RecursionError)
_KEYS = [each.name for each in dataclasses.fields(Recipe) if each.name != "layers"]
# Built in until version 0.1.0. A run folder that was made from one holds its settings.
_RETIRED = ("multi30k_search", "multi30k_nat_search", "multi30k_stronger", "multi30k_continuation")


def built_in_folder() -> Path:
    """`configs/`, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def load_recipe(
    name: str,
    overrides: Sequence[str] = (),
    smoke: bool = False,
    warn: Callable[[str], None] = lambda message: None,
    out: Path | None = None,
) -> Recipe:
    """Load a YAML file or a built-in recipe. Each override is KEY=VALUE, with a YAML value.

    The run folder `out` is read only for a recipe that is no longer built in.
    """
    files = [_read(built_in_folder() / "common" / "defaults.yaml")]
    files += itertools.islice(_layers(name, (), out), MAX_FILES + 1)
    if len(files) > MAX_FILES + 1:
        raise UserError(f"{name} extends over {MAX_FILES} recipes, counting repeats; extend fewer")
    small = [_smoke_section(layer) for layer in files]
    changes = [_parse_override(override) for override in overrides]
    if smoke and _combine(files + changes).get("first_stage"):
        for layer in small:
            layer.values = _merge({"first_stage": layer.section("train")}, layer.values)
    layers = files + (small if smoke else []) + changes
    merged = _combine(layers, warn)
    for key in merged:
        if key not in _KEYS:
            raise UserError(f"unknown recipe key {key}; {hint(key, [*_KEYS, 'extends', 'smoke'])}")
    if any("seeds" in layer.values for layer in changes):  # an override reaches every method
        merged["method_seeds"] = _combine(changes).get("method_seeds")
    if merged.get("summarize") is True and not set_for_summaries(layers, "score", ["metrics"]):
        merged["score"] = build(Values, merged.get("score"), "score") | {"metrics": ["rouge"]}
    recipe = dataclasses.replace(build(Recipe, merged), layers=layers)
    recipe.data.check()
    return recipe


def parse_system(system: str) -> tuple[str, Values]:
    """The method and the swept values in a name such as `tfot ot-weight=1e-3`."""
    method, *settings = system.split()
    pairs = (setting.partition("=") for setting in settings)
    return method, {flag: _parse_override(f"v={text}").values["v"] for flag, _, text in pairs}


def _layers(name: str, extenders: tuple[Path, ...], out: Path | None) -> Iterator[Layer]:
    """Those of the recipes that `name` extends, and then its own."""
    path = _find(name, extenders[-1] if extenders else None)
    if path is None:
        yield _retired(name, out)
        return
    if path.resolve() in map(Path.resolve, extenders):
        raise UserError(f"{path} extends itself, directly or not; remove one `extends`")
    if len(extenders) > MAX_FILES:
        raise UserError(f"{extenders[0]} extends over {MAX_FILES} recipes; extend fewer")
    layer = _read(path)
    for parent in build(list[str], layer.values.pop("extends", None), "extends"):
        yield from _layers(parent, (*extenders, path), out)
    yield layer


def _find(name: str, extender: Path | None) -> Path | None:
    """Look beside the extending recipe, which may share a built-in one's name, or else here."""
    folder = built_in_folder()
    start = extender.parent if extender else Path()
    for base in (start, folder, folder / "studies", folder / "common"):
        for path in (base / name, base / f"{name}.yaml"):
            if path.is_file() and path != extender:
                return path
    if Path(name).stem in _RETIRED:
        return None
    names = sorted(path.stem for path in folder.glob("**/*.yaml"))
    raise UserError(
        f"{name} is neither a file nor a built-in recipe; {hint(Path(name).stem, names)}"
    )


def _retired(name: str, out: Path | None) -> Layer:
    if out is None or not (path := expand_home(out) / "results.json").is_file():
        raise UserError(
            f"{name} is no longer built in; name a copy of its file, from configs/ in version 0.1.0"
        )
    results = Results.load(path)
    settings = {key: value for key, value in results.settings.items() if key in _KEYS}
    return Layer(str(path), settings | {"title": results.title}, "file", is_own=False)


def _read(path: Path) -> Layer:
    lines, size = [], 0
    for line in read_lines(path):
        lines.append(line)
        size += len(line)
        if len(lines) > MAX_RECIPE_LINES or size > MAX_RECIPE_CHARACTERS:
            raise UserError(
                f"{path} is over {MAX_RECIPE_LINES:,} lines or {MAX_RECIPE_CHARACTERS:,} "
                "characters; name a recipe, not data"
            )
    values, blank = copy.deepcopy(_parse(path, "\n".join(lines)))
    is_own = not path.resolve().is_relative_to(built_in_folder())
    return Layer(str(path), _normalized(values, path.parent), "file", is_own, blank)


@functools.lru_cache(MAX_FILES)
def _parse(path: Path, text: str) -> tuple[Values, list[Key]]:
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{path} is not a recipe; write `key: value` lines, in YAML")
        check_nodes(root, text)
        return build(Values, OmegaConf.to_container(OmegaConf.create(text))), blank_keys(root)
    except _YAML_ERRORS as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise UserError(f"{place}: {_reason(error)}; mend the YAML") from error


def _smoke_section(file: Layer) -> Layer:
    values = _normalized(build(Values, file.values.pop("smoke", None), "smoke"))
    blank = [key[1:] for key in file.blank if key[0] == "smoke" and key[1:]]
    return Layer(f"the smoke section of {file.name}", values, "smoke", file.is_own, blank)


def _parse_override(override: str) -> Layer:
    key, equals, value = override.partition("=")
    if not key or not equals:
        raise UserError(f"--set {override} is not KEY=VALUE; write it like train.max-epoch=20")
    try:
        if root := yaml.compose(value, yaml.SafeLoader):
            check_nodes(root, value)
        values = build(Values, OmegaConf.to_container(OmegaConf.from_dotlist([override])))
    except _YAML_ERRORS as error:
        raise UserError(
            f"--set {override:.200}: {_reason(error)}; mend or quote the value"
        ) from error
    if values.keys() & {"extends", "smoke"}:
        raise UserError(f"--set cannot change {key}; edit the recipe, or set the key itself")
    blank = [(*key.split("."), *inner) for inner in (blank_keys(root) if root else [()])]
    return Layer("--set", _normalized(values), "set", True, blank)


def _reason(error: Exception) -> str:
    return getattr(error, "problem", None) or str(error).partition("\n")[0]


def _combine(layers: Sequence[Layer], warn: Callable[[str], None] = lambda message: None) -> Values:
    merged: Values = {}
    for layer in layers:
        for key in layer.blank:
            if _inherited(merged, key) not in (None, {}, []):
                warn(
                    f"{'.'.join(key)} is empty in {layer.name}, which erases what it inherits; "
                    "remove it to keep that, or write null"
                )
        merged = _merge(merged, layer.values)
    return merged


def _inherited(section: Any, key: Key) -> Any:
    for name in key:
        if not isinstance(section, dict):
            return None
        section = section.get(name, section.get(_flag_name(name)))
    return section


def _normalized(layer: Values, beside: Path = Path()) -> Values:
    """Give each setting one form, so that `max_epoch` replaces `max-epoch`, for instance."""
    layer = {
        key: _spelled(section, FLAG_DEPTHS[key]) if key in FLAG_DEPTHS else section
        for key, section in layer.items()
    }
    if isinstance(teacher := layer.get("distill_from"), str):
        layer["distill_from"] = {"run": teacher}
    if isinstance(name := layer.get("user_dir"), str) and name:
        path = expand_home(name)
        layer["user_dir"] = str((beside / path if (beside / path).is_dir() else path).resolve())
    return layer


def _spelled(section: Any, depth: int) -> Any:
    if not isinstance(section, dict):
        return section
    if depth:
        return {name: _spelled(flags, depth - 1) for name, flags in section.items()}
    flags: Values = {}
    for flag, value in section.items():
        if flags.setdefault(_flag_name(flag), value) is not value:
            raise UserError(f"{_flag_name(flag)} is set twice, in two spellings; remove one")
    return flags


def _flag_name(flag: Any) -> str:
    return str(flag).lstrip("-").replace("_", "-")


def _merge(weak: Any, strong: Any) -> Any:
    """Sections merge key by key. Anything else, a list or null included, replaces."""
    if not (isinstance(weak, dict) and isinstance(strong, dict)):
        return strong
    return weak | {key: _merge(weak.get(key), value) for key, value in strong.items()}
