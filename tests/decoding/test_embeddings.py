import torch

from fairseq_ot.decoding import embeddings


def test_chunked_averages_and_their_gradients_match_the_formula(monkeypatch):
    monkeypatch.setattr(embeddings, "_CHUNK_ELEMENTS", 21)
    torch.manual_seed(0)
    lprobs = torch.randn(3, 4, 7, dtype=torch.float64).log_softmax(-1).requires_grad_()
    table = torch.randn(7, 5, dtype=torch.float64, requires_grad=True)
    mask = torch.rand(3, 4) < 0.7
    expected = (lprobs.exp() @ table) * mask.unsqueeze(-1)
    torch.testing.assert_close(embeddings.averaged_embeddings(lprobs, table, mask), expected)
    assert torch.autograd.gradcheck(embeddings.averaged_embeddings, (lprobs, table, mask))
