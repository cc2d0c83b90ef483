"""--rdrop-weight beside each term, and our terms beside a user's."""

from argparse import Namespace

import pytest
import torch

from fairseq_ot.criterions import lexical_terms
from fairseq_ot.criterions.consistency import ConsistencyCriterion
from fairseq_ot.errors import TrainingError
from tests.criterions.test_order_agnostic import VANILLA
from tests.toy import VARIANTS, assert_close, build, logged

NOISE = "--dropout 0.3"
RDROP = "consistency --ot-plan identity --ot-weight 2"


def step(toy, batch=None):
    torch.manual_seed(1)
    return toy.criterion(toy.model, batch or toy.batch())


@pytest.mark.parametrize(
    ("model", "criterion"),
    [
        *(("transformer", each) for each in ("lexical_ot", "tfot", "sfot", VARIANTS["sd-hidden"])),
        ("gnmt", "lexical_ot"),
    ],
)
def test_it_is_r_drop_plus_the_mean_of_the_two_passes_terms(model, criterion):
    """The oracle is the criterion alone, on a batch that was collated with each pair twice."""
    both = build(model, f"{criterion} --rdrop-weight 2", NOISE)
    alone, rdrop = build(model, criterion, NOISE), build(model, RDROP, NOISE)
    plain = build(model, "chunked_cross_entropy", NOISE)
    rows = alone.batch()["id"].tolist()
    twice = alone.batch([row for row in rows for _ in range(2)])
    assert twice["id"][::2].tolist() == twice["id"][1::2].tolist() == rows
    (loss, size, logs), (with_kl, _, kl_logs) = step(both), step(rdrop)
    with_term, without = step(alone, twice)[0], step(plain, twice)[0]
    assert_close(loss - with_kl, (with_term - without) / 2, 1e-3)
    term = (alone.gradients(with_term) - plain.gradients(without)) / 2
    assert_close(both.gradients(loss), rdrop.gradients(with_kl) + term)
    assert size == both.batch()["ntokens"]
    assert_close(2 * logs["rdrop_loss"], kl_logs["ot_weighted"])
    assert "rdrop_loss" in logged(both, logs)


@pytest.mark.parametrize("criterion", ["lexical_ot", "consistency"])
def test_it_outlasts_the_fade_and_stays_out_of_validation(criterion):
    toy = build("transformer", f"{criterion} --ot-fade-updates 3 --rdrop-weight 2", NOISE)
    toy.criterion.set_num_updates(3)
    assert_close(step(toy)[0], step(build("transformer", RDROP, NOISE))[0])
    toy.model.eval()
    assert_close(step(toy)[0], step(build("transformer"))[0])


def test_the_diagnostics_neighbour_is_another_sentence_and_not_the_twin():
    flags = "lexical_ot --ot-diagnostics-interval 1"
    toys = (build("transformer", f"{flags} --rdrop-weight {weight}") for weight in (0, 1))
    once, twice = (logged(toy, step(toy)[2]) for toy in toys)
    assert twice["ot_other"] == pytest.approx(once["ot_other"], rel=1e-3)


def test_a_users_criterion_can_add_the_lexical_terms_to_consistency():
    class Both(ConsistencyCriterion):
        def terms(self, run):
            return [*super().terms(run), *lexical_terms(run)]

    toy = build("transformer", "consistency --ot-plan identity", NOISE)
    flags = Namespace(**toy.criterion.cfg._values)
    ours = build("transformer", "lexical_ot --ot-weight 1 --rdrop-weight 1", NOISE)
    assert_close(step(toy._replace(criterion=Both(flags, toy.task)))[0], step(ours)[0])


@pytest.mark.parametrize(
    ("model", "criterion"), [(VANILLA, "tfot"), ("transformer", "consistency --ot-teacher")]
)
def test_it_is_refused_where_there_are_no_two_passes_to_compare(model, criterion):
    with pytest.raises(TrainingError, match="--rdrop-weight does not apply"):
        build(model, f"{criterion} --rdrop-weight 1")
