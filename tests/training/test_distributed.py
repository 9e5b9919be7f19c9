"""Two CPU ranks on loopback, against one process. `torchrun` runs this same file once, for all the tests."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from tiny import (  # noqa: F401
    MUON,
    PAIRS,
    assert_same_run,
    call_after_each_step,
    copy_weights,
    read_metrics,
    read_weights,
    skip_learning_curves,
    train_tiny,
)

from annotated_transformer import UserError
from annotated_transformer.runtime.interrupts import TrainingInterrupted
from annotated_transformer.training.metrics import MetricsLogger

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a named loopback interface")

CASES = {
    "ragged halves": {"batch_sentences": 29},  # 15 short sentences and 14 long; the next step has one for two ranks
    "accumulating": {"batch_sentences": 5, "micro_batch_tokens": 1},  # three parts for one rank, two for the other
    "muon and tying": {"joint_vocabulary": True, "tie_weights": True, **MUON},
}


def collect_moments(out, overrides):
    """Adam's running mean of the gradient, after each of four steps."""
    recorded = []
    record_state = call_after_each_step(
        lambda trainer: recorded.append([state["exp_avg"].clone() for state in trainer.optimizers[0].state.values()])
    )
    with record_state:
        train_tiny(out, **{"valid": PAIRS[:2], "steps": 4, "dropout": 0, **overrides, "learning_rate": 1e-3})
    return recorded


def run_on_rank(root, rank):
    MetricsLogger.save_curve = lambda self: None
    (root / f"machine{rank}").mkdir()
    os.chdir(root / f"machine{rank}")  # as if the ranks shared no disk
    results = {name: collect_moments(name, overrides) for name, overrides in CASES.items()}
    translator = train_tiny("uninterrupted", validations=5)
    results["returned"], results["translation"] = copy_weights(translator.model), translator.translate("one [EOS] two.")
    stop = call_after_each_step(
        lambda trainer: rank and trainer.progress.step == 3 and signal.raise_signal(signal.SIGTERM)
    )
    with stop, suppress(TrainingInterrupted):
        train_tiny("resumed", validations=5)
        raise AssertionError("a signal to one rank must stop them all")
    train_tiny("resumed", resume=True)
    results["returned again"] = copy_weights(train_tiny("resumed", resume=True).model)
    for name, overrides in {
        "uninterrupted": {},
        "nan": {"learning_rate": 1e30},
        "data": {"data": PAIRS[rank:]},
    }.items():
        try:
            train_tiny(name, **overrides)
        except UserError as error:
            results[f"error {name}"] = str(error)
    torch.save(results, root / f"rank{rank}.pt")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
    launch = [sys.executable, "-m", "torch.distributed.run", *options, __file__, root]
    import_paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])  # for `tiny`
    environment = os.environ | loopback | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(import_paths)}
    subprocess.run(launch, env=environment, check=True, timeout=300)
    return root


@pytest.fixture(params=[0, 1], ids=["rank 0", "rank 1"])
def results(root, request):
    return torch.load(root / f"rank{request.param}.pt")


@pytest.mark.parametrize("name", CASES)
def test_two_ranks_match_a_single_process(root, results, tmp_path, name):
    torch.testing.assert_close(results[name], collect_moments(tmp_path, CASES[name]), rtol=1e-3, atol=1e-6)
    assert read_metrics(root / "machine0" / name, "loss") == [
        pytest.approx(row, 1e-4) for row in read_metrics(tmp_path, "loss")
    ]


def test_two_ranks_resume_exactly(root):
    assert_same_run(root / "machine0/uninterrupted", root / "machine0/resumed")


def test_only_rank_0_writes(root):
    assert not list((root / "machine1").iterdir())


def test_every_rank_returns_the_best_model(root, results):
    for name in ("returned", "returned again"):
        torch.testing.assert_close(results[name], read_weights(root / "machine0/uninterrupted"), rtol=0, atol=0)
    assert results["translation"] == torch.load(root / "rank0.pt")["translation"]


def test_user_errors_are_raised_on_every_rank(results):
    assert "never overwritten" in results["error uninterrupted"]
    assert "NaN" in results["error nan"]
    assert "different data" in results["error data"]


if __name__ == "__main__":
    run_on_rank(Path(sys.argv[1]), int(os.environ["RANK"]))
