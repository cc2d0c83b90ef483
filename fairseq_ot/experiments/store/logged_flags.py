"""The flags that decided a training or a decoding, from the configuration that fairseq logs."""

import ast
from collections.abc import Iterable
from typing import Any

CONFIGURATION = "{'_name': None, 'common': {"
_ONE_PASS = "| decoding in one pass, as the model was trained"

# Each section's `_name` is the value of this flag.
_WHOLE = {
    "criterion": "criterion",
    "optimization": None,
    "optimizer": "optimizer",
    "lr_scheduler": "lr-scheduler",
    "model": "arch",
}
_PARTS = {
    "common": ("seed", "fp16", "bf16", "amp"),
    "dataset": ("max_tokens", "batch_size"),
    "distributed_training": ("distributed_world_size",),
    "checkpoint": ("best_checkpoint_metric", "patience", "finetune_from_model"),
}


def logged_training(line: str) -> dict[str, Any]:
    """From the line of a training log that holds `CONFIGURATION`."""
    return _flags(line, _WHOLE, _PARTS)


def logged_decoding(lines: Iterable[str]) -> dict[str, Any]:
    """From what fairseq-generate printed. The plugin may choose the passes after that logs them."""
    flags: dict[str, Any] = {}
    for line in lines:
        if CONFIGURATION in line and not flags:
            flags = _flags(line, {"generation": None}, {})
        elif _ONE_PASS in line and flags:
            flags["iter-decode-max-iter"] = 0
    return flags


def _flags(
    line: str, whole: dict[str, str | None], parts: dict[str, tuple[str, ...]]
) -> dict[str, Any]:
    """By their names on the command line, and without folders. Empty if the line is cut short."""
    text = line[line.index(CONFIGURATION) :].rstrip()
    try:
        root = ast.parse(text, mode="eval").body
    except (SyntaxError, RecursionError):
        return {}
    nodes = {name: node for name, node in _entries(root).items() if _entries(node)}
    # A model's Namespace repeats every flag of the command.
    taken = {key for node in nodes.values() if isinstance(node, ast.Dict) for key in _entries(node)}
    flags, source = {}, text.encode()
    for section, node in nodes.items():
        for key, value in _entries(node).items():
            is_own = isinstance(node, ast.Dict) or key not in taken
            if key == "_name" and (flag := whole.get(section)):
                flags[flag] = _value(value, source)
            elif key in parts.get(section, ()) or (section in whole and is_own and key != "_name"):
                flags[key.replace("_", "-")] = _value(value, source)
    return flags


def _entries(node: ast.expr) -> dict[str, ast.expr]:
    if isinstance(node, ast.Call):
        return {each.arg: each.value for each in node.keywords if each.arg}
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(key.value): value for key, value in pairs if isinstance(key, ast.Constant)}
    return {}


def _value(node: ast.expr, source: bytes) -> Any:
    if isinstance(node, ast.Dict):
        return {key: _value(value, source) for key, value in _entries(node).items()}
    if isinstance(node, ast.List | ast.Tuple):
        values = [_value(each, source) for each in node.elts]
        return values[0] if len(values) == 1 else values
    try:
        value = ast.literal_eval(node)
    except ValueError:  # fairseq prints a choice, such as one-sided, without quotes
        value = source[node.col_offset : node.end_col_offset].decode()
    return value.rstrip("/").rpartition("/")[2] if isinstance(value, str) else value
