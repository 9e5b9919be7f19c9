"""Thread limits are restored, also when threads overlap."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from annotated_transformer.runtime.threads import get_thread_count, limit_threads, open_worker_pool


def test_limit_is_restored_after_an_error():
    expected_count = torch.get_num_threads()
    with pytest.raises(KeyError), limit_threads(expected_count + 1):
        raise KeyError
    assert torch.get_num_threads() == expected_count


def test_workers_get_equal_shares_of_the_threads():
    with limit_threads(6), open_worker_pool(2) as pool:
        assert pool.submit(torch.get_num_threads).result() == 3


def test_limit_is_invisible_to_other_threads():
    expected_count = get_thread_count()
    with limit_threads(expected_count + 1), ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_thread_count).result() == expected_count
