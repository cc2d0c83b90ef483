"""Give command lines to fairseq's own parsers, and run nothing.

Started as a process of its own, so that the runner never imports fairseq. Standard input is a JSON
list of [tool, arguments]. argparse reports the first refusal, and exits.
"""

import json
import sys
from argparse import Namespace

from fairseq_ot.installation.environment import user_dir


def main() -> None:
    from fairseq import options, utils

    utils.import_user_module(Namespace(user_dir=str(user_dir())))
    parsers = {"train": options.get_training_parser, "generate": options.get_generation_parser}
    for tool, arguments in json.load(sys.stdin):
        if tool == "preprocess":
            options.get_preprocessing_parser().parse_args(arguments)
        else:
            options.parse_args_and_arch(parsers[tool](), arguments)
