"""Finding a recipe and laying its parts over one another.

From weakest to strongest: the shared defaults, what the recipe `extends`, the recipe, the `smoke`
sections of all those (with --smoke), then the command line.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fairseq_ot.corpora import read_lines
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.recipe_text import Key, blank_keys, check_nodes
from fairseq_ot.experiments.schema import Recipe
from fairseq_ot.experiments.typed import build
from fairseq_ot.hints import hint
from fairseq_ot.paths import expand_home

Layer = dict[str, Any]

MAX_RECIPE_LINES = 5_000
MAX_RECIPE_CHARACTERS = 500_000
MAX_FILES = 100
_YAML_ERRORS = (yaml.YAMLError, OmegaConfBaseException, RecursionError)
# The sections that hold fairseq flags, and how many levels below them the flags are.
_FLAG_DEPTHS = {
    **dict.fromkeys(("preprocess", "train", "first_stage", "generate"), 0),
    **dict.fromkeys(("method_flags", "sweep"), 1),
}


@dataclass
class _Source:
    """One file, `smoke` section or override. `blank` are its keys with nothing after them."""

    name: str
    layer: Layer
    blank: list[Key]


def built_in_folder() -> Path:
    """`configs/`, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def load_recipe(
    name: str,
    overrides: Sequence[str] = (),
    smoke: bool = False,
    warn: Callable[[str], None] = lambda message: None,
) -> Recipe:
    """Load a YAML file or a built-in recipe. Each override is KEY=VALUE, with a YAML value."""
    files = [*_sources(built_in_folder() / "common" / "defaults.yaml")]
    files += itertools.islice(_sources(_find(name)), MAX_FILES + 1)
    if len(files) > MAX_FILES + 1:
        raise UserError(f"{name} extends over {MAX_FILES} recipes, counting repeats; extend fewer")
    small = [_smoke_section(source) for source in files]
    changes = [_parse_override(override) for override in overrides]
    if smoke and _combine(files + changes).get("first_stage"):
        for source in small:
            source.layer = _merge({"first_stage": source.layer.get("train") or {}}, source.layer)
    merged = _combine(files + (small if smoke else []) + changes, warn)
    known = get_type_hints(Recipe)
    for key in merged:
        if key not in known:
            raise UserError(f"unknown recipe key {key}; {hint(key, [*known, 'extends', 'smoke'])}")
    recipe = build(Recipe, merged)
    recipe.data.check()
    return recipe


def has_own_flags(name: str, overrides: Sequence[str]) -> bool:
    """Whether any fairseq flag may come from the user, and not from a built-in recipe."""
    built_in = _find(name).resolve().is_relative_to(built_in_folder())
    keys = (*_FLAG_DEPTHS, "user_dir")
    return not built_in or any(override.startswith(keys) for override in overrides)


def parse_value(text: str) -> Any:
    """Read one value as YAML would, except that 1e-3 is a number."""
    return _parse_override(f"value={text}").layer["value"]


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


def _sources(path: Path, extenders: tuple[Path, ...] = ()) -> Iterator[_Source]:
    if path.resolve() in extenders:
        raise UserError(f"{path} extends itself, directly or not; remove one `extends`")
    if len(extenders) > MAX_FILES:
        raise UserError(f"{extenders[0]} extends over {MAX_FILES} recipes; extend fewer")
    source = _read(path)
    for name in build(list[str], source.layer.pop("extends", None), "extends"):
        yield from _sources(_find(name, path), (*extenders, path.resolve()))
    yield source


def _read(path: Path) -> _Source:
    lines, size = [], 0
    for line in read_lines(path):
        lines.append(line)
        size += len(line)
        if len(lines) > MAX_RECIPE_LINES or size > MAX_RECIPE_CHARACTERS:
            raise UserError(
                f"{path} is over {MAX_RECIPE_LINES:,} lines or {MAX_RECIPE_CHARACTERS:,} "
                "characters; name a recipe, not data"
            )
    text = "\n".join(lines)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{path} is not a recipe; write `key: value` lines, in YAML")
        check_nodes(root, text)
        layer = build(Layer, OmegaConf.to_container(OmegaConf.create(text)))
    except _YAML_ERRORS as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise UserError(f"{place}: {_reason(error)}; mend the YAML") from error
    return _Source(str(path), _normalized(layer, path.parent), blank_keys(root))


def _smoke_section(source: _Source) -> _Source:
    layer = _normalized(build(Layer, source.layer.pop("smoke", None), "smoke"))
    blank = [key[1:] for key in source.blank if key[0] == "smoke" and key[1:]]
    return _Source(f"the smoke section of {source.name}", layer, blank)


def _parse_override(override: str) -> _Source:
    key, equals, value = override.partition("=")
    if not key or not equals:
        raise UserError(f"--set {override} is not KEY=VALUE; write it like train.max-epoch=20")
    try:
        if root := yaml.compose(value, yaml.SafeLoader):
            check_nodes(root, value)
        layer = build(Layer, OmegaConf.to_container(OmegaConf.from_dotlist([override])))
    except _YAML_ERRORS as error:
        raise UserError(
            f"--set {override:.200}: {_reason(error)}; mend or quote the value"
        ) from error
    if layer.keys() & {"extends", "smoke"}:
        raise UserError(f"--set cannot change {key}; edit the recipe, or set the key itself")
    blank = [(*key.split("."), *inner) for inner in (blank_keys(root) if root else [()])]
    return _Source("--set", _normalized(layer), blank)


def _reason(error: Exception) -> str:
    return getattr(error, "problem", None) or str(error).partition("\n")[0]


def _combine(
    sources: Sequence[_Source], warn: Callable[[str], None] = lambda message: None
) -> Layer:
    merged: Layer = {}
    for source in sources:
        for key in source.blank:
            if _inherited(merged, key) not in (None, {}, []):
                warn(
                    f"{'.'.join(key)} is empty in {source.name}, which erases what it inherits; "
                    "remove it to keep that, or write null"
                )
        merged = _merge(merged, source.layer)
    return merged


def _inherited(section: Any, key: Key) -> Any:
    for name in key:
        if not isinstance(section, dict):
            return None
        section = section.get(name, section.get(_flag_name(name)))
    return section


def _normalized(layer: Layer, beside: Path = Path()) -> Layer:
    """Give each setting one form, so that `max_epoch` replaces `max-epoch`, for instance."""
    layer = {
        key: _spelled(section, _FLAG_DEPTHS[key]) if key in _FLAG_DEPTHS else section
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
    flags: Layer = {}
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
