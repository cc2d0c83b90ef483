"""The edits that make fairseq 0.12.2 install and run on current Python, pip and torch.

The archive's hash is checked first, so every pattern is known to match; the counts guard against
a slip of ours.
"""

import hashlib
import re
import shutil
from pathlib import Path
from typing import NamedTuple

# Raise the number with each release that changes the repairs: `setup` upgrades a lower one.
REPAIRED_VERSION = "0.12.2+ot4"

_ALLOW_LIST = Path(__file__).parent / "_checkpoint_globals.py"


class Edit(NamedTuple):
    """Replace the `matches` of a regular expression, in which `.` spans lines, in one file."""

    path: str
    pattern: str
    replacement: str
    matches: int = 1


_PACKAGING = [
    Edit("fairseq/version.txt", r"0\.12\.2", REPAIRED_VERSION),
    # pip rejects the metadata of omegaconf 2.0, and only speech models use torchaudio.
    Edit("setup.py", r'"hydra-core[^"]*"', '"hydra-core>=1.3,<1.4"'),
    Edit("setup.py", r'"omegaconf[^"]*"', '"omegaconf>=2.3,<2.4"'),
    Edit("setup.py", r' +"torchaudio[^"]*",\n', ""),
    Edit("setup.py", r" +setup_requires=\[.*?\],\n", ""),
    Edit("pyproject.toml", r'"cython"', '"cython", "numpy"'),
    # The archive lacks the sources of the extensions that link against torch.
    Edit("setup.py", r"try:\n    # torch is not available.*?except ImportError:\n    pass\n", ""),
]

_CONFIGURATION = [
    # Python 3.11 forbids dataclass instances as defaults.
    Edit(
        "fairseq/dataclass/configs.py",
        r": (\w+Config) = \1\(\)",
        r": \1 = field(default_factory=\1)",
        11,
    ),
    Edit(
        "fairseq/models/transformer/transformer_config.py",
        r": (\w+Config) = (?:\1\(\)|field\(default=\1\(\)\))",
        r": \1 = field(default_factory=\1)",
        3,
    ),
    Edit(
        "fairseq/dataclass/initialize.py",
        r"v = (FairseqConfig.__dataclass_fields__\[k\])\.default",
        r"f = \1\n        v = f.default_factory() if callable(f.default_factory) else f.default",
    ),
    # fairseq knows an Optional by how it prints, which Python 3.14 changed.
    Edit("fairseq/dataclass/utils.py", r"(from typing import [^\n]*)", r"\1, Union, get_origin"),
    Edit(
        "fairseq/dataclass/utils.py",
        r'typestring = str\(field_type\).*?"typing\.Optional"\):',
        "if get_origin(field_type) is Union and type(None) in field_type.__args__:",
    ),
    # Ask hydra 1.3 for the behaviour that fairseq was written against, in its current words.
    Edit("fairseq/dataclass/utils.py", r"from hydra\.experimental ", "from hydra "),
    Edit("fairseq/dataclass/utils.py", r"(initialize\(config_path=\w+)", r'\1, version_base="1.1"'),
    Edit(
        "fairseq/dataclass/utils.py",
        r", strict=False\)",
        ")\n            OmegaConf.set_struct(composed_cfg, False)",
    ),
    Edit("fairseq_cli/hydra_train.py", r'(config_name="config")\)', r'\1, version_base="1.1")'),
    # Python 3.14 checks help texts as flags are added, and rejects the lazy one of hydra 1.3.
    Edit(
        "fairseq_cli/hydra_train.py",
        r"(def cli_main\(\):\n)",
        r"\1    import argparse\n\n"
        r"    argparse.ArgumentParser._check_help = lambda self, action: None\n",
    ),
    # hydra is held below 1.4, so its notices about later versions are nothing a user can act on.
    Edit(
        "fairseq/dataclass/initialize.py",
        r"\n(logger = logging\.getLogger)",
        r'import warnings\n\nwarnings.filterwarnings("ignore", "(?s).*hydra.cc/docs/")\n\1',
    ),
    Edit("fairseq/config/config.yaml", r"# @package _group_\n", ""),
]

_CHECKPOINTS = [
    Edit(
        "fairseq/checkpoint_utils.py",
        r"\n(logger = logging\.getLogger)",
        r"from fairseq._checkpoint_globals import allow_checkpoint_globals\n\n"
        r"allow_checkpoint_globals()\n\n\1",
    ),
    # This buffer comes from the job's own first process, not from a file.
    Edit(
        "fairseq/distributed/utils.py",
        r'(torch\.load\(buffer, map_location="cpu")',
        r"\1, weights_only=False",
    ),
]

_LAYER = "fairseq/modules/transformer_layer.py"
_ENCODER = "fairseq/models/transformer/transformer_encoder.py"

# The BetterTransformer path breaks generation, and its copies of the weights never train, which
# breaks DistributedDataParallel. Checkpoints that hold the copies still load.
_BETTER_TRANSFORMER = [
    Edit(
        _LAYER,
        r"        self\.num_heads = cfg\.encoder.*?(    def build_fc1)",
        r"    def _load_from_state_dict(self, state_dict, prefix, *args):\n"
        r'        for name in ("in_proj", "out_proj", "fc1", "fc2"):\n'
        r'            state_dict.pop(f"{prefix}{name}_weight", None)\n'
        r'            state_dict.pop(f"{prefix}{name}_bias", None)\n'
        r"        super()._load_from_state_dict(state_dict, prefix, *args)\n\n\1",
    ),
    Edit(
        _LAYER,
        r"        if self\.training:\n +self\.ever_training.*?return output\n\n        else:",
        "        if True:",
    ),
    Edit(
        _ENCODER,
        r"        # nested tensor and BT enable.*?= processing_mask if has_pads",
        "        encoder_padding_mask_out = encoder_padding_mask if has_pads",
    ),
    Edit(_ENCODER, r"        # change back to non-nested.*?(        if self\.layer_norm)", r"\1"),
]

_DEVICES = [
    # --bf16 is no longer a TPU-only format.
    Edit("fairseq/options.py", r"    if args\.bf16:\n        args\.tpu = True\n", ""),
    Edit("fairseq/dataclass/configs.py", r"; implies --tpu", ""),
    # DistributedDataParallel takes no device number for a model on the CPU.
    Edit(
        "fairseq/models/distributed_fairseq_model.py",
        r"(device_ids=\[args\.device_id\]|output_device=args\.device_id),",
        r'\1 if torch.device(device).type != "cpu" else None,',
        2,
    ),
    # Under --cpu, --clip-norm would move the norm to a GPU that is merely present.
    Edit(
        "fairseq/utils.py",
        r"if torch\.cuda\.is_available\(\):(\n +warnings\.warn\(\n +\"amp_C)",
        r"if grads[0].is_cuda:\1",
    ),
    # Spelling out a sentence on the GPU waits for it several times a token.
    Edit(
        "fairseq/data/dictionary.py",
        r"for i in tensor(\n +if utils\.item)",
        r"for i in (tensor.tolist() if torch.is_tensor(tensor) else tensor)\1",
    ),
    # Asking whether a batch has padding waits for the GPU, which no CUDA graph can do.
    Edit(_ENCODER, r'(has_pads = src_tokens\.device\.type) == "xla"', r'\1 in ("xla", "cuda")'),
    Edit(
        "fairseq/models/transformer/transformer_decoder.py",
        r"(if self\.cross_self_attention or )",
        r"\1(x.is_cuda and incremental_state is None) or ",
    ),
    # torch no longer takes an index on the GPU for a tensor on the CPU.
    Edit(
        "fairseq/iterative_refinement_generator.py",
        r"(sent_idxs = torch\.arange\(bsz)\)",
        r"\1, device=src_tokens.device)",
    ),
    Edit(
        "fairseq/tasks/fairseq_task.py", r"torch\.cuda\.amp\.autocast\(", 'torch.autocast("cuda", '
    ),
]

_TASKS = [
    # mBART's task reads its flags under the name that they had before its parent was rewritten.
    Edit(
        "fairseq/tasks/translation_from_pretrained_bart.py",
        r"(        self\.langs = )",
        r"        self.args = args\n\1",
    ),
    # This task only lends its flags to the parser: fairseq-validate runs the checkpoint's own.
    Edit("fairseq/options.py", r"(get_validation_parser\(default_task=)None", r'\1"translation"'),
]

_NUMPY = [
    Edit("fairseq/modules/dynamic_crf_layer.py", r"np\.float\(", "float("),
    Edit("fairseq/data/data_utils.py", r"np\.int,", "int,"),
    Edit("fairseq/data/data_utils.py", r'interpolation="lower"', 'method="lower"'),
    Edit("fairseq/data/token_block_dataset.py", r"np\.compat\.long", "int"),
    Edit("fairseq/data/language_pair_dataset.py", r"np\.compat\.long", "int"),
]

EDITS = [
    *_PACKAGING,
    *_CONFIGURATION,
    *_CHECKPOINTS,
    *_BETTER_TRANSFORMER,
    *_DEVICES,
    *_TASKS,
    *_NUMPY,
]


def repair(source: Path) -> None:
    """Repair an unpacked fairseq 0.12.2 in place."""
    for edit in EDITS:
        file = source / edit.path
        text, count = re.subn(
            edit.pattern, edit.replacement, file.read_text(encoding="utf-8"), flags=re.DOTALL
        )
        if count != edit.matches:
            raise RuntimeError(f"{edit.path}: {edit.pattern!r} matched {count} times")
        file.write_text(text, encoding="utf-8")
    shutil.copyfile(_ALLOW_LIST, source / "fairseq" / _ALLOW_LIST.name)


def is_earlier_build(version: str) -> bool:
    """Whether `version` is that of a fairseq which an earlier release of ours repaired."""
    release, _, number = REPAIRED_VERSION.partition("+ot")
    found = re.fullmatch(rf"{re.escape(release)}\+ot(\d+)", version)
    return found is not None and int(found[1]) < int(number)


def fingerprint() -> str:
    """Changes whenever the repairs do, so that a stale cached wheel is never installed."""
    return hashlib.sha256(repr(EDITS).encode() + _ALLOW_LIST.read_bytes()).hexdigest()[:12]
