import pytest
import torch

from fairseq_ot.decoding import embeddings, products


def draw(dtype):
    torch.manual_seed(0)
    lprobs = torch.randn(3, 4, 7, dtype=dtype).log_softmax(-1).requires_grad_()
    return lprobs, torch.randn(7, 5, dtype=dtype, requires_grad=True), torch.rand(3, 4) < 0.7


@pytest.mark.parametrize("elements", [1, 30, 1000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_averages_and_their_gradients_match_the_formula_in_blocks(elements, dtype, monkeypatch):
    monkeypatch.setattr(embeddings, "_CPU_BLOCK_ELEMENTS", elements)
    monkeypatch.setattr(products, "_LARGE", 1)
    lprobs, table, mask = draw(dtype)
    expected = (lprobs.exp() @ table) * mask.unsqueeze(-1)
    results = embeddings.averaged_embeddings(lprobs, table, mask), expected
    torch.testing.assert_close(*results)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, (lprobs, table), upstream) for x in results)
    )


def test_the_path_of_a_gpu_takes_all_rows(monkeypatch):
    monkeypatch.setattr(embeddings, "_BLOCK_ELEMENTS", 30)
    lprobs, table, _ = draw(torch.float64)
    averages = embeddings._Average.apply(lprobs, table, None)
    torch.testing.assert_close(averages, (lprobs.exp() @ table).flatten(0, 1))
    assert torch.autograd.gradcheck(embeddings._Average.apply, (lprobs, table, None))


def test_a_batch_without_real_positions_gives_zeros():
    lprobs, table, mask = draw(torch.float32)
    averages = embeddings.averaged_embeddings(lprobs, table, mask & False)
    assert not any(
        x.any() for x in (averages, *torch.autograd.grad(averages.sum(), (lprobs, table)))
    )
