"""The blocked top-k kernel."""

import pytest
import torch

from annotated_transformer.kernels.top_k import select_top_k


@pytest.mark.parametrize("vocab_size", [7, 4096, 4001])
def test_select_top_k_matches_torch_topk(vocab_size):
    torch.manual_seed(0)
    log_probs, scores = torch.randn(6, 4, vocab_size), torch.randn(6, 4)
    log_probs[0, 0, -1], scores[1, 1:] = 20, -torch.inf
    expected = (scores[..., None] + log_probs).flatten(1).topk(4)
    torch.testing.assert_close(select_top_k(log_probs, scores, 4), tuple(expected))
