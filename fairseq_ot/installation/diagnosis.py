"""`fairseq-ot doctor`: what works here, and the cure for what does not.

torch and fairseq are only ever imported in child processes, so a crash there is a finding.
"""

import json
import platform
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from fairseq_ot.errors import ERROR_PREFIX
from fairseq_ot.installation.build import compiler_problem
from fairseq_ot.installation.environment import (
    fairseq_version,
    installed_version,
    python_command,
    setup_advice,
    user_dir,
)
from fairseq_ot.installation.repairs import REPAIRED_VERSION, is_earlier_build

_NEWEST_PYTHON = (3, 14)
_LIBRARIES = ("sacrebleu", "rouge-score", "bert-score", "sentencepiece")

_FAIRSEQ_PROBE = """
import fairseq.data.data_utils_fast, fairseq_cli.train, fairseq_ot
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
flags = ["data", "--arch", "transformer", "--criterion", "sfot"]
convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), flags))
result = fairseq.__path__[0]
"""

_PATCH_PROBE = """
from fairseq_ot.patches.table import PATCHES
result = [(patch.group, patch.is_on, patch.target, patch.reason) for patch in PATCHES]
"""

_DEVICE_PROBE = """
from fairseq_ot.errors import UserError
from fairseq_ot.installation.gpus import require_usable_gpus
try:
    result = [("gpu", require_usable_gpus(), True)]
except UserError as error:
    result = [("gpu", str(error), False)]
from fairseq_ot.transport.kernels import describe_backends
devices = ("cpu", "cuda") if result[0][2] else ("cpu",)
result += [(f"{device} kernel", path) for device, path in describe_backends(devices).items()]
"""


class Finding(NamedTuple):
    """One line of the diagnosis. An unhealthy one ends with its cure."""

    subject: str
    text: str
    healthy: bool = True


class _ProbeError(Exception):
    """Holds the last line that a failed probe printed."""


def diagnose() -> Iterator[Finding]:
    """Everything that `doctor` reports, quickest first."""
    yield Finding("python", f"{platform.python_version()} at {sys.executable}")
    yield Finding("fairseq-ot", f"{installed_version('fairseq-ot')} at {user_dir()}")
    for library in ("torch", *_LIBRARIES):
        version = installed_version(library)
        yield Finding(library, version or f"is missing; run `pip install {library}`", bool(version))
    fairseq = check_fairseq()
    yield fairseq
    if not fairseq.healthy and (problem := compiler_problem()):
        yield Finding("compiler", problem, healthy=False)
    try:
        yield from (Finding(*fields) for fields in _probe(_DEVICE_PROBE))
    except _ProbeError as error:
        yield Finding("kernels", f"do not load ({error}); reinstall torch", healthy=False)
    if fairseq.healthy:
        for group, is_on, target, reason in _probe(_PATCH_PROBE):
            yield Finding("patch", f"{target} ({group}{'' if is_on else ', off'}): {reason}")


def check_fairseq() -> Finding:
    """Whether fairseq imports, registers the plugin and builds a training configuration."""
    version = fairseq_version()
    if version is None:
        return Finding("fairseq", f"is not installed; {setup_advice()}", healthy=False)
    try:
        folder = _probe(_FAIRSEQ_PROBE)
    except _ProbeError as error:
        if str(error).startswith(ERROR_PREFIX):  # The plugin refused, and has named the cure.
            return Finding("fairseq", str(error).removeprefix(ERROR_PREFIX), healthy=False)
        cure = "replace it with `fairseq-ot setup --force`"
        if sys.version_info[:2] > _NEWEST_PYTHON:
            cure = "its repairs reach as far as Python {}.{}, so use that".format(*_NEWEST_PYTHON)
        return Finding("fairseq", f"{version} is broken ({error}); {cure}", healthy=False)
    kind = "repaired" if "+ot" in version else "your own"
    if is_earlier_build(version):
        kind = f"repaired by an earlier release; `fairseq-ot setup` gives {REPAIRED_VERSION}"
    return Finding("fairseq", f"{version} ({kind}) at {folder}; the criterions register")


def _probe(code: str) -> Any:
    """Run `code` in a new interpreter and return its variable `result`."""
    child = subprocess.run(
        python_command(f"import json\n{code}\nprint()\nprint(json.dumps(result))"),
        capture_output=True,
        text=True,
        errors="replace",
    )
    if child.returncode != 0:
        lines = child.stderr.strip().splitlines()
        raise _ProbeError(lines[-1] if lines else f"exit status {child.returncode}")
    return json.loads(child.stdout.splitlines()[-1])
