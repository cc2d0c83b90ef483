"""The package as a whole: registration and the direction of its imports."""

import ast
import json
import subprocess
import sys

import pytest

from fairseq_ot.installation.environment import user_dir
from tests.criterions.forked import command
from tests.toy import train_flags

# What each package may import, beyond the modules at the top of ours and ordinary libraries.
MAY_IMPORT = {
    "transport": {"torch"},
    "objectives": {"torch", "transport"},
    "corpora": set(),
    "evaluation": {"torch"},
    "reporting": {"evaluation"},
    "installation": {"torch"},  # only to ask whether it can use the GPU
    "optim": {"fairseq", "torch"},
    "models": {"fairseq", "torch"},
    "schedules": {"fairseq"},
    "graphs": {"fairseq", "torch", "decoding", "models"},
    "decoding": {"fairseq", "torch", "graphs", "models", "objectives", "transport"},
    "patches": {"fairseq", "torch", "graphs", "optim", "schedules"},
    "criterions": {"fairseq", "torch", "decoding", "graphs", "objectives", "patches", "transport"}
    | {"schedules"},
    "analysis": {"fairseq", "torch", "decoding", "transport", "corpora", "evaluation"}
    | {"objectives"},
    "experiments": {"fairseq", "torch", "corpora", "evaluation", "reporting", "installation"}
    | {"transport"},  # to record which backend solved it
}
WATCHED = {*MAY_IMPORT, "cli", "fairseq", "torch"}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    files = list((user_dir() / package).rglob("*.py"))
    names = {name.removeprefix("fairseq_ot.") for file in files for name in imported(file)}
    used = {name.split(".")[0] for name in names} & WATCHED
    assert files and used - {package} <= MAY_IMPORT[package]


def python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports",
    [
        "fairseq, fairseq_ot",
        "fairseq_ot.transport; assert 'fairseq' not in sys.modules; import fairseq",
        "fairseq_ot.decoding.rollout.loop",
        "fairseq_ot.models.attention_lstm_decoder",
        "fairseq_ot.criterions.sfot",
        "fairseq_ot.patches.table",
    ],
)
def test_the_plugin_registers_in_any_order_of_imports(imports):
    python(f"""
import sys, {imports}
from argparse import Namespace
from fairseq import criterions, models, utils
utils.import_user_module(Namespace(user_dir={str(user_dir())!r}))
assert {{"sfot", "tfot", "sinkhorn_divergence"}} <= set(criterions.CRITERION_REGISTRY)
assert "attention_lstm_wmt16" in models.ARCH_MODEL_REGISTRY
""")


@pytest.mark.slow
def test_a_training_process_imports_none_of_the_tools_or_their_libraries(tmp_path):
    settings = f"--optimizer adam --max-update 1 --user-dir {user_dir()} --save-dir {tmp_path}"
    flags = train_flags("transformer", "sfot", settings)
    output = command("tests.patches.probe:print_imports_of_training", *flags).stdout
    modules = [name.split(".") for name in json.loads(output.splitlines()[-1])]
    ours = {parts[1] for parts in modules if parts[0] == "fairseq_ot" and parts[1:]}
    assert "criterions" in ours
    assert not ours & {"analysis", "cli", "corpora", "evaluation", "experiments", "reporting"}
    libraries = {parts[0] for parts in modules} - sys.stdlib_module_names
    assert libraries <= {"fairseq_ot", "fairseq", "antlr4", "hydra", "numpy", "omegaconf", "torch"}
