"""The values and shapes of the padding and causal masks."""

import torch

from annotated_transformer.model.masks import PAD, causal_mask, padding_mask


def test_padding_mask_is_false_at_padding_with_singleton_head_and_query_axes():
    expected_mask = [[[[True, True, True]]], [[[True, False, False]]]]
    assert padding_mask(torch.tensor([[5, 6, 7], [8, PAD, PAD]])).tolist() == expected_mask


def test_causal_mask_is_lower_triangular_including_diagonal():
    assert causal_mask(3).tolist() == [[True, False, False], [True, True, False], [True, True, True]]
