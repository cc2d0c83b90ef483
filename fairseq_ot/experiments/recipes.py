"""Finding a recipe and laying its parts over one another.

From weakest to strongest: the shared defaults, what the recipe `extends`, the recipe, the `smoke`
sections of all those (with --smoke), then the command line.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_type_hints

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fairseq_ot.corpora.origins import check_data
from fairseq_ot.corpora.text import read_lines
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.schema import Recipe
from fairseq_ot.experiments.typed import build
from fairseq_ot.hints import hint

Layer = dict[str, Any]

MAX_RECIPE_LINES = 5_000
# The sections that hold fairseq flags, and how many levels below them the flags are.
_FLAG_DEPTHS = {"preprocess": 0, "train": 0, "generate": 0, "method_flags": 1, "sweep": 1}


def built_in_folder() -> Path:
    """`configs/`, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def load_recipe(name: str, overrides: Sequence[str] = (), smoke: bool = False) -> Recipe:
    """Load a YAML file or a built-in recipe. Each override is KEY=VALUE, with a YAML value."""
    layers = _layers(built_in_folder() / "common" / "defaults.yaml") + _layers(_find(name))
    small = [build(Layer, layer.pop("smoke", None), "smoke") for layer in layers]
    layers += small if smoke else []
    layers += [_parse_override(override) for override in overrides]
    merged = functools.reduce(_merge, map(_spell_flags, layers))
    known = get_type_hints(Recipe)
    for key in merged:
        if key not in known:
            raise UserError(f"unknown recipe key {key}; {hint(key, [*known, 'extends', 'smoke'])}")
    recipe = build(Recipe, merged)
    check_data(recipe.data)
    return recipe


def has_own_flags(name: str, overrides: Sequence[str]) -> bool:
    """Whether any fairseq flag may come from the user, and not from a built-in recipe."""
    built_in = _find(name).resolve().is_relative_to(built_in_folder())
    return not built_in or any(override.startswith(tuple(_FLAG_DEPTHS)) for override in overrides)


def parse_value(text: str) -> Any:
    """Read one value as YAML would, except that 1e-3 is a number."""
    return _parse_override(f"value={text}")["value"]


def _find(name: str, extender: Path | None = None) -> Path:
    """Look beside the extending recipe, which may share a built-in one's name, or else here."""
    folder = built_in_folder()
    for base in (extender.parent if extender else Path(), folder, folder / "common"):
        for path in (base / name, base / f"{name}.yaml"):
            if path.is_file() and path != extender:
                return path
    names = sorted(path.stem for path in folder.glob("**/*.yaml"))
    raise UserError(
        f"{name} is neither a file nor a built-in recipe; {hint(Path(name).stem, names)}"
    )


def _layers(path: Path, extenders: tuple[Path, ...] = ()) -> list[Layer]:
    if path.resolve() in extenders:
        raise UserError(f"{path} extends itself, directly or not; remove one `extends`")
    layer = _read(path)
    parents = [
        parent
        for name in build(list[str], layer.pop("extends", None), "extends")
        for parent in _layers(_find(name, path), (*extenders, path.resolve()))
    ]
    return [*parents, layer]


def _read(path: Path) -> Layer:
    lines = []
    for line in read_lines(path):
        lines.append(line)
        if len(lines) > MAX_RECIPE_LINES:
            raise UserError(f"{path} is over {MAX_RECIPE_LINES:,} lines; name a recipe, not data")
    text = "\n".join(lines)
    try:
        if not isinstance(yaml.compose(text, yaml.SafeLoader), yaml.MappingNode):
            raise UserError(f"{path} is not a recipe; write `key: value` lines, in YAML")
        return build(Layer, OmegaConf.to_container(OmegaConf.create(text)))
    except (yaml.YAMLError, OmegaConfBaseException, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise UserError(f"{place}: {_reason(error)}; mend the YAML") from error


def _parse_override(override: str) -> Layer:
    key, equals, _ = override.partition("=")
    if not key or not equals:
        raise UserError(f"--set {override} is not KEY=VALUE; write it like train.max-epoch=20")
    try:
        layer = build(Layer, OmegaConf.to_container(OmegaConf.from_dotlist([override])))
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"--set {override}: {_reason(error)}; quote the value") from error
    if layer.keys() & {"extends", "smoke"}:
        raise UserError(f"--set cannot change {key}; edit the recipe, or set the key itself")
    return layer


def _reason(error: Exception) -> str:
    return getattr(error, "problem", None) or str(error).partition("\n")[0]


def _spell_flags(layer: Layer) -> Layer:
    """Give each flag one spelling, so that `max_epoch` replaces `max-epoch`."""

    def spell(section: Any, depth: int) -> Any:
        if not isinstance(section, dict):
            return section
        if depth:
            return {name: spell(flags, depth - 1) for name, flags in section.items()}
        return {str(flag).lstrip("-").replace("_", "-"): value for flag, value in section.items()}

    return {
        key: spell(section, _FLAG_DEPTHS[key]) if key in _FLAG_DEPTHS else section
        for key, section in layer.items()
    }


def _merge(weak: Any, strong: Any) -> Any:
    """Sections merge key by key. Anything else, a list or null included, replaces."""
    if not (isinstance(weak, dict) and isinstance(strong, dict)):
        return strong
    return weak | {key: _merge(weak.get(key), value) for key, value in strong.items()}
