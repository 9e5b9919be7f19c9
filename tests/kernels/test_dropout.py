"""`SlicedDropout` has the statistics of `nn.Dropout`, and is repeatable in any thread."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from annotated_transformer.kernels.dropout import MAX_SLICE_SIZE, SlicedDropout, seed_dropout


@pytest.mark.parametrize("size", [100_000, MAX_SLICE_SIZE + 5])
@pytest.mark.parametrize("p", [0.0, 0.3, 1.0])
def test_drop_rate_and_scale_match_pytorch(p, size):
    seed_dropout(0)
    output = SlicedDropout(p)(torch.ones(1, size))
    assert (output == 0).float().mean().item() == pytest.approx(p, abs=0.01)
    torch.testing.assert_close(output.max(), nn.Dropout(p)(torch.ones(100)).max())


def test_mask_depends_only_on_the_seed_of_the_calling_thread():
    def sample_mask(seed):
        seed_dropout(seed)
        return SlicedDropout(0.5)(torch.ones(100)).tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(sample_mask, range(4))) == list(map(sample_mask, range(4)))
    assert sample_mask(0) != sample_mask(1)
