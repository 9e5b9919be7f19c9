"""The KV cache that beams share, and row compaction."""

from itertools import product

import pytest
import torch
from search_helpers import SRC, build_model

from annotated_transformer.data.tokenizer import EOS
from annotated_transformer.inference.beam_cache import BeamState, UncachedBeamState, compact_row_indices

KEEP_MASKS = list(product([False, True], repeat=6))


@pytest.mark.parametrize("pre_norm", [False, True])
def test_cached_steps_match_teacher_forcing_while_rows_are_dropped(pre_norm):
    model, rows = build_model(pre_norm=pre_norm), torch.arange(5)
    tgt = torch.randint(3, 7, (5, 10))
    expected_log_probs, state = model(SRC, tgt), BeamState(model, SRC, 10, beam_size=1)
    for position in range(10):
        log_probs = state.decode_step(tgt[rows, position, None])[:, 0]
        torch.testing.assert_close(log_probs[:, EOS:], expected_log_probs[rows, position, EOS:], atol=1e-4, rtol=0)
        if position in (2, 6):
            kept_rows = torch.arange(1, len(rows))
            state.select_rows(kept_rows)
            rows = rows[kept_rows]


def test_shared_cache_matches_uncached_state_while_beams_are_reordered():
    model = build_model()
    state, uncached_state = BeamState(model, SRC, 6, beam_size=3), UncachedBeamState(model, SRC, beam_size=3)
    for batch_size in (5, 4, 3, 2):
        tokens, parents = torch.randint(3, 7, (batch_size, 3)), torch.randint(3, (batch_size, 3))
        torch.testing.assert_close(state.decode_step(tokens), uncached_state.decode_step(tokens), atol=1e-4, rtol=0)
        for decoder_state in (state, uncached_state):
            decoder_state.reorder_beams(parents)
            decoder_state.select_rows(torch.arange(1, batch_size))


def test_compact_row_indices_returns_each_kept_row_once():
    for keep_mask in KEEP_MASKS:
        expected_rows = [row for row in range(6) if keep_mask[row]]
        assert sorted(compact_row_indices(torch.tensor(keep_mask)).tolist()) == expected_rows


def test_compact_row_indices_moves_only_rows_beyond_new_size():
    for keep_mask in KEEP_MASKS:
        rows = compact_row_indices(torch.tensor(keep_mask)).tolist()
        assert all(rows[row] == row for row in range(len(rows)) if keep_mask[row])
