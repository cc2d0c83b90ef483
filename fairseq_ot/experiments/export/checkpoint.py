"""A training's checkpoint, less all that only the training or its machine needs."""

from argparse import Namespace
from typing import Any

from fairseq_ot.experiments.recipe.schema import Flags

State = dict[str, Any]

# The groups of settings that fairseq-generate takes from its command line, and the hub from here.
_DECODING_GROUPS = ("generation", "dataset", "task")
# Settings that name a file, a host or an account, even where they hold no slash.
_LOCAL = ("data", "dir", "file", "path", "_from_model", "_init_method", "_project")
_EMBEDDINGS = ("embed_tokens.weight", "output_projection.weight")


def for_the_hub(state: State, flags: Flags, encoders: State, is_plain: bool) -> State:
    """`flags` are those of decoding. `encoders` has the groups `tokenizer` and `bpe`.

    With `is_plain`, the settings become dictionaries. Since torch 2.6, an unrepaired fairseq opens
    no file that holds a `Namespace`.
    """
    config = _without_places(state["cfg"]) | encoders
    if is_plain:
        config = {
            k: vars(each) if isinstance(each, Namespace) else each for k, each in config.items()
        }
    config["criterion"] = {"_name": "cross_entropy", "sentence_avg": False}
    settings = {flag.replace("-", "_"): value for flag, value in flags.items()}
    # The limits of a training's batches may be too small for a long sentence.
    settings = {"max_tokens": None, "batch_size": None, "eval_bleu": False} | settings
    for name in _DECODING_GROUPS:
        group = vars(config[name]) if isinstance(config[name], Namespace) else config[name]
        group |= {key: value for key, value in settings.items() if key in group}
    history = state["optimizer_history"][-1] | {
        "criterion_name": "CrossEntropyCriterion",
        "lr_scheduler_state": {},
    }
    return {
        "args": None,
        "cfg": config,
        "model": _tied(state["model"]),
        "task_state": state.get("task_state", {}),
        # fairseq opens no checkpoint without these two.
        "optimizer_history": [history],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }


def _without_places(value: Any, key: str = "") -> Any:
    if isinstance(value, Namespace):
        return Namespace(**_without_places(vars(value)))
    if isinstance(value, dict):
        return {name: _without_places(each, str(name)) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_places(each, key) for each in value]
    return None if isinstance(value, str) and ("/" in value or key.endswith(_LOCAL)) else value


def _tied(weights: State) -> State:
    """Averaging gives shared embeddings a copy under each of their names. One is enough."""
    names = [name for name in weights if name.endswith(_EMBEDDINGS)]
    for name in names:
        weights[name] = next(
            (weights[other] for other in names if weights[other].equal(weights[name])),
            weights[name],
        )
    return weights
