"""Give command lines to fairseq's own parsers, and run nothing.

Started as a process of its own, so that the runner never imports fairseq. Standard input is a JSON
object: any `user_dir` to load, the `calls` as [tool, arguments], and the size of the `vocabulary`
if models are to be measured. The last line of standard output is a JSON list with the fields of a
`check.Parsed` for each call. argparse reports the first refusal, and exits.
"""

import json
import sys
from argparse import ArgumentParser, Namespace
from typing import Any


def main() -> None:
    from fairseq import options, utils

    request = json.load(sys.stdin)
    known = _registered()
    utils.import_user_module(Namespace(user_dir=request["user_dir"]))
    added = _registered() - known
    parsers = {"train": options.get_training_parser, "generate": options.get_generation_parser}
    answers = []
    for tool, arguments in request["calls"]:
        if tool == "preprocess":
            parser = options.get_preprocessing_parser()
            args = parser.parse_args(arguments)
        else:
            parser = parsers[tool]()
            args = options.parse_args_and_arch(parser, arguments)
        answer = _describe(parser, args)
        answer["uses_plugin"] = any(getattr(args, kind, None) == name for kind, name in added)
        if tool == "train" and request["vocabulary"]:
            answer["parameters"] = _count_parameters(args, request["vocabulary"])
        answers.append(answer)
    print("\n" + json.dumps(answers))


def _registered() -> set[tuple[str, str]]:
    """Every choice that a flag can make by name, such as ("criterion", "sfot")."""
    from fairseq import models, registry, tasks

    names = {kind: each["registry"] for kind, each in registry.REGISTRIES.items()}
    names |= {"arch": models.ARCH_MODEL_REGISTRY, "task": tasks.TASK_REGISTRY}
    return {(kind, name) for kind, each in names.items() for name in each}


def _describe(parser: ArgumentParser, args: Namespace) -> dict[str, Any]:
    actions = {name.lstrip("-"): action for name, action in parser._option_string_actions.items()}
    return {
        "takes_value": {name: action.nargs != 0 for name, action in actions.items()},
        "switches": {
            name: bool(getattr(args, action.dest, False))
            for name, action in actions.items()
            if action.nargs == 0 and action.dest == name.replace("-", "_")
        },
    }


def _count_parameters(args: Namespace, vocabulary: int) -> int | None:
    """Builds the model without memory or data. A model that needs either goes uncounted."""
    import torch
    from fairseq.data import Dictionary
    from fairseq.models import ARCH_MODEL_REGISTRY

    words = Dictionary()
    for number in range(vocabulary):
        words.add_symbol(str(number))
    task = Namespace(source_dictionary=words, target_dictionary=words, dictionary=words)
    try:
        with torch.device("meta"):
            model = ARCH_MODEL_REGISTRY[args.arch].build_model(args, task)
    except Exception:  # The count only serves an estimate, and any model may be asked for.
        return None
    return sum(parameter.numel() for parameter in model.parameters())
