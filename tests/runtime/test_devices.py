"""Choosing the device and the precision."""

import pytest
import torch

from annotated_transformer import UserError
from annotated_transformer.runtime.devices import choose_device, choose_precision


def mock_cuda_device(monkeypatch, capability, architectures="sm_75 sm_80 sm_90 compute_90"):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", architectures.split)


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (12, 0)])
def test_gpu_with_compatible_kernels_is_chosen(monkeypatch, capability):
    mock_cuda_device(monkeypatch, capability)
    assert choose_device().type == "cuda"


@pytest.mark.parametrize(
    ("capability", "architectures"), [((7, 0), "sm_75"), ((6, 0), "compute_75"), ((12, 0), "sm_90")]
)
def test_gpu_without_kernels_falls_back_to_the_cpu_with_a_warning(monkeypatch, capability, architectures):
    mock_cuda_device(monkeypatch, capability, architectures)
    with pytest.warns(UserWarning, match=f"using the CPU: .* no kernels .* capability {capability[0]}.0"):
        assert choose_device().type == "cpu"


def test_requesting_a_gpu_without_kernels_is_an_error(monkeypatch):
    mock_cuda_device(monkeypatch, (7, 0))
    with pytest.raises(UserError, match="no kernels for this GPU"):
        choose_device("cuda")


@pytest.mark.parametrize(("has_cuda", "has_mps", "name"), [(1, 1, "cuda"), (0, 1, "mps"), (0, 0, "cpu")])
def test_fastest_available_device_is_the_default(monkeypatch, has_cuda, has_mps, name):
    mock_cuda_device(monkeypatch, (9, 0))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.mps, "is_available", lambda: has_mps)
    assert (choose_device().type, choose_device("cpu").type) == (name, "cpu")


@pytest.mark.parametrize(
    ("major", "dtype"), [(9, torch.bfloat16), (8, torch.bfloat16), (7, torch.half), (6, torch.float)]
)
def test_precision_depends_on_compute_capability(monkeypatch, major, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
    assert choose_precision(torch.device("cuda")) == dtype
