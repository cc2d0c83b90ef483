"""The table holds every patch, and those that stay on leave a stock criterion alone."""

import ast
import json

import pytest
import torch

from fairseq_ot.errors import TrainingError
from fairseq_ot.installation.environment import user_dir
from fairseq_ot.patches.patch import NEEDED, SWITCH, Patch, switched_off
from fairseq_ot.patches.table import PATCHES, apply
from tests.criterions import forked
from tests.criterions.test_order_agnostic import COPYING
from tests.toy import train, train_flags, weights


@pytest.mark.slow
def test_importing_the_plugin_changes_just_what_the_table_lists():
    output = forked.command("tests.patches.probe:print_changes").stdout
    changed, listed = json.loads(output.splitlines()[-1])
    assert changed == listed


def assignments_to_fairseq(source):
    """The lines that store into, or call setattr or vars on, something imported from fairseq."""
    nodes = list(ast.walk(ast.parse(source)))
    names = {
        (alias.asname or alias.name).partition(".")[0]
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if (getattr(node, "module", None) or alias.name).partition(".")[0]
        in ("fairseq", "fairseq_cli")
    }
    for node in nodes:
        is_part = isinstance(node, ast.Attribute | ast.Subscript)
        if is_part and not isinstance(node.ctx, ast.Load):
            owner = node.value
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("setattr", "vars"):
            owner = node.args[0]
        else:
            continue
        if ast.unparse(owner).partition(".")[0] in names:
            yield node.lineno


def test_no_code_outside_the_patches_assigns_to_fairseq():
    planted = "from fairseq import utils as u\ndef f():\n u.a.b = 1\n setattr(u, 'c', 1)\n f.d = u"
    assert list(assignments_to_fairseq(planted)) == [3, 4]
    for file in user_dir().rglob("*.py"):
        source = file.read_text(encoding="utf-8")
        if file.parent.name == "patches":
            assert "argv" not in source, file
        else:
            assert not list(assignments_to_fairseq(source)), file


@pytest.mark.slow
def test_with_the_needed_patches_alone_a_stock_criterion_trains_to_the_same_bits(
    tmp_path, monkeypatch
):
    # With padding on the left, this model is one that an optional patch changes.
    model = COPYING.removesuffix(" --left-pad-source")
    settings = "--optimizer adam --lr 0.01 --clip-norm 1 --dropout 0.1 --max-update 5 --save-dir"

    def flags(name):
        return train_flags(model, "nat_loss", f"{settings} {tmp_path / name}")

    forked.command(forked.TRAIN, *flags("stock"))
    train(flags("all"))
    monkeypatch.setenv(SWITCH, "all")
    train(flags("needed"))
    stock, needed, every = (
        weights(tmp_path / name / "checkpoint_last.pt") for name in ("stock", "needed", "all")
    )
    assert torch.equal(needed, stock) and not torch.equal(every, stock)


def test_a_group_is_switched_off_by_the_variable_or_for_a_while(monkeypatch):
    class Owner:
        def method(self, number):
            return number

    Patch("", lambda stock, *args: -stock(*args), "nat", "").install_on(Owner, "method")
    with switched_off("nat"):
        assert Owner().method(1) == 1
    assert Owner().method(1) == -1
    monkeypatch.setenv(SWITCH, "messages,nat")
    assert Owner().method(1) == 1
    monkeypatch.setenv(SWITCH, "all")
    assert {patch.group for patch in PATCHES if patch.is_on} == {NEEDED}


@pytest.mark.parametrize("group", ["nta", NEEDED])
def test_what_cannot_be_switched_off_is_refused(group, monkeypatch):
    monkeypatch.setenv(SWITCH, group)
    with pytest.raises(TrainingError, match=f"cannot switch off {group}; give all, or some of"):
        apply.__wrapped__()
