"""A program, command line or recipe written for release e3b0636 still means the same."""

from pathlib import Path

import pytest

from fairseq_ot.experiments.recipes import built_in_folder, load_recipe
from tests.release import probes

RELEASE = probes.recorded()
ROOT = Path(__file__).parents[2]


def losses(old, new, place=""):
    """What `old` has that `new` lacks or has changed."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{place} was {old!r} and is {new!r}"]
    return [
        loss for key in old for loss in losses(old[key], new.get(key, "absent"), f"{place}/{key}")
    ]


def test_an_addition_is_no_loss_but_a_removal_or_a_change_is():
    old = {"f": {"x": 1, "y": {}}}
    assert not losses(old, {"f": {"x": 1, "y": {"z": 3}}, "g": {}})
    assert losses(old, {"f": {"x": 2}}) == ["/f/x was 1 and is 2", "/f/y was {} and is 'absent'"]


def test_class_names_flags_defaults_signatures_recipe_keys_and_methods_stand():
    assert losses(RELEASE["interface"], probes.interface()) == []


def test_the_scripts_keep_their_paths():
    assert [name for name in RELEASE["scripts"] if not (ROOT / name).is_file()] == []


@pytest.mark.parametrize("name", RELEASE["recipes"])
def test_a_recipe_keeps_its_name(name):
    assert load_recipe(name).methods


def test_the_recipes_to_extend_keep_their_names():
    found = {path.stem for path in built_in_folder().rglob("*.yaml")}
    assert set(RELEASE["parent recipes"]) <= found
