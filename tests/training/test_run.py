"""`train` and `fit`: presets, validation, averaging, fine-tuning and divergence."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from tiny import (
    MACHINE,
    PAIRS,
    SHAPE,
    build_train_arguments,
    call_after_each_step,
    copy_weights,
    read_files,
    read_metrics,
    read_run_config,
    read_weights,
    skip_learning_curves,  # noqa: F401
    stub_validations,
    train_tiny,
    write_tsv,
)
from torch import nn

from annotated_transformer import Translator, UserError, train
from annotated_transformer.data.batches import Corpus, iterate_batches
from annotated_transformer.data.token_sequences import TokenSequences
from annotated_transformer.errors import DivergenceError
from annotated_transformer.training.budget import Progress
from annotated_transformer.training.executor import open_executor
from annotated_transformer.training.metrics import open_metrics_logger
from annotated_transformer.training.presets import PRESETS, Settings
from annotated_transformer.training.run import Trainer, fit


def write_aligned(stem):
    for code, side in zip(("en", "fr"), zip(*PAIRS)):
        stem.with_suffix(f".{code}").write_text("\n".join(side) + "\n")
    return stem


def write_directory(directory):
    directory.mkdir()
    write_aligned(directory / "train")
    write_tsv(directory / "valid.tsv", PAIRS[:3])
    return directory


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("name", "write"), [("a.tsv", write_tsv), ("a", write_aligned), ("a", write_directory)])
def test_every_preset_trains_on_every_source_format(tmp_path, preset, name, write):
    out = tmp_path / "run"
    translator = train(write(tmp_path / name), out, preset=preset, steps=2, quiet=True, **SHAPE, **MACHINE)
    assert [row["step"] for row in read_metrics(out, "loss")] == [1, 2]
    assert read_run_config(out)["finished"]
    assert not (out / "checkpoint.pt").exists()
    assert translator.translate("one two.") == Translator.load(out, "cpu").translate("one two.")


def test_books_uses_the_adam_constants_and_schedule_of_the_paper(tmp_path):
    groups = []
    with call_after_each_step(lambda trainer: groups.append(dict(trainer.optimizers[0].param_groups[0]))):
        train(PAIRS, tmp_path, preset="books", steps=2, quiet=True, **SHAPE, **MACHINE)
    assert [(group["betas"], group["eps"]) for group in groups] == [((0.9, 0.98), 1e-9)] * 2
    assert [group["lr"] for group in groups] == pytest.approx([16**-0.5 * step * 4000**-1.5 for step in (1, 2)])


@pytest.mark.parametrize(("steps", "averaged"), [(3, [1, 2, 3]), (8, [4, 5, 6, 7, 8]), (100, [95, 96, 98, 99, 100])])
def test_paper_averages_its_last_five_checkpoints(tmp_path, monkeypatch, steps, averaged):
    stub_validations(monkeypatch, [(1, 10), (1, 20)])
    history = {}
    with call_after_each_step(lambda trainer: history.update({trainer.progress.step: copy_weights(trainer.model)})):
        train(PAIRS[:4], tmp_path, preset="paper", steps=steps, warmup_steps=10, quiet=True, **SHAPE, **MACHINE)
    mean = {name: torch.stack([history[step][name] for step in averaged]).mean(dim=0) for name in history[1]}
    torch.testing.assert_close(read_weights(tmp_path), mean)
    assert read_run_config(tmp_path)["best"]["averaged"] == len(averaged)


def test_best_weights_are_selected_by_bleu_then_loss(tmp_path, monkeypatch):
    recorded = stub_validations(monkeypatch, [(3, 10), (3, 30), (2, 30), (2.5, 30), (1, 20)])
    translator = train_tiny(tmp_path, validations=5)
    torch.testing.assert_close(read_weights(tmp_path), recorded[2], rtol=0, atol=0)
    torch.testing.assert_close(copy_weights(translator.model), recorded[2], rtol=0, atol=0)
    assert read_run_config(tmp_path)["best"]["step"] == 6


def test_different_seeds_give_different_metrics(tmp_path):
    for seed in (0, 1):
        train_tiny(tmp_path / str(seed), seed=seed, steps=1)
    assert read_metrics(tmp_path / "0") != read_metrics(tmp_path / "1")


def test_train_restores_rng_state_and_thread_count(tmp_path):
    expected_state, expected_thread_count = torch.get_rng_state(), torch.get_num_threads()
    train_tiny(tmp_path, steps=1, workers=2)
    assert torch.equal(torch.get_rng_state(), expected_state)
    assert torch.get_num_threads() == expected_thread_count


def test_train_returns_the_same_module_types_as_load(tmp_path):
    returned_types = list(map(type, train_tiny(tmp_path, steps=1).model.modules()))
    assert returned_types == list(map(type, Translator.load(tmp_path, "cpu").model.modules()))


def test_fine_tuning_starts_from_the_weights_and_vocabulary_of_the_model(tmp_path, capsys, monkeypatch):
    base = train_tiny(tmp_path / "base")
    stub_validations(monkeypatch, [(1, 10), (1, 20)])
    data = [*PAIRS[:9], *[("six six.", "six six.")] * 3]
    tuned = train(data, tmp_path / "tuned", init=tmp_path / "base", steps=2, learning_rate=1e-5, **MACHINE)
    assert "vocabulary lacks" in capsys.readouterr().err
    assert tuned.languages.tgt_tokenizer.get_vocab() == base.languages.tgt_tokenizer.get_vocab()
    base_weights, tuned_weights = read_weights(tmp_path / "base"), read_weights(tmp_path / "tuned")
    torch.testing.assert_close(tuned_weights, base_weights, rtol=0, atol=1e-3)
    assert not torch.equal(tuned_weights["projection.weight"], base_weights["projection.weight"])


def test_fine_tuning_keeps_the_initial_weights_if_they_score_best(tmp_path, stopped_run, monkeypatch, capsys):
    stub_validations(monkeypatch, [(1, 46), (1, 39), (1, 40)])
    train_tiny(tmp_path / "tuned", init=stopped_run, validations=2, quiet=False)
    assert [row["step"] for row in read_metrics(tmp_path / "tuned", "bleu")] == [0, 5, 10]
    torch.testing.assert_close(read_weights(tmp_path / "tuned"), read_weights(stopped_run), rtol=0, atol=0)
    assert "They are the initial weights" in capsys.readouterr().err


def test_fine_tuning_rejects_a_different_shape(tmp_path, stopped_run):
    with pytest.raises(UserError, match="has d_model=16, not 32"):
        train_tiny(tmp_path / "wider", init=stopped_run, d_model=32)


def test_training_works_off_the_main_thread(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(train_tiny, tmp_path, steps=2).result()
    assert read_run_config(tmp_path)["finished"]


def test_divergence_is_reported_in_one_line_and_saves_nothing(tmp_path, run_cli):
    status, _, error = run_cli(
        *build_train_arguments(tmp_path / "run", write_tsv(tmp_path / "pairs.tsv"), "learning_rate=1e30")
    )
    assert status == 2
    assert error.splitlines()[-1].startswith("error: the loss turned NaN")
    assert not {"model.safetensors", "checkpoint.pt"} & set(read_files(tmp_path / "run"))
    assert b"NaN" not in read_files(tmp_path / "run")["metrics.jsonl"]


class BigramModel(nn.Module):
    """A model with none of `Transformer`'s attributes, and a parameter that gets no gradient."""

    def __init__(self):
        super().__init__()
        self.logits, self.unused = nn.Embedding(10, 10), nn.Parameter(torch.zeros(1))

    def forward(self, src, tgt):
        return self.logits(tgt).log_softmax(dim=-1)


def fit_bigram_model(progress, learning_rate=0.1, warmup=0.05, **components):
    torch.manual_seed(0)
    model, settings = BigramModel(), Settings(schedule="linear", learning_rate=learning_rate, **MACHINE)
    sequences = TokenSequences.from_lists([[4, 5, 6, 2], [7, 8, 2]])
    with open_executor(model, settings) as executor:
        trainer = Trainer(model, settings, executor, progress, warmup)
        fit(trainer, iterate_batches(Corpus(sequences, sequences), None, 2, 0), **components)
    return trainer


def test_fit_trains_any_module_and_records_the_loss_of_every_step():
    losses = fit_bigram_model(Progress(total_steps=150)).losses
    assert len(losses) == 150
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize(
    ("warmup", "expected_factors"), [(0, [7 / 8, 5 / 8, 3 / 8, 1 / 8]), (0.5, [1 / 4, 3 / 4, 3 / 4, 1 / 4])]
)
def test_fit_uses_the_given_warmup_fraction(warmup, expected_factors):
    rates = []
    with call_after_each_step(lambda trainer: rates.append(trainer.optimizers[0].param_groups[0]["lr"])):
        fit_bigram_model(Progress(total_steps=4), learning_rate=1, warmup=warmup)
    assert rates == pytest.approx(expected_factors)


def test_fit_spends_a_budget_in_seconds_on_the_given_clock():
    progress = Progress(total_seconds=20, clock=count().__next__)  # one second a step
    fit_bigram_model(progress)
    assert 18 <= progress.step <= 20


def test_fit_raises_divergence_error():
    with pytest.raises(DivergenceError):
        fit_bigram_model(Progress(total_steps=20), learning_rate=1e38)


def test_fit_ranks_validations_without_bleu_by_loss(tmp_path):
    losses, progress = iter([3.0, 1.0, 2.0]), Progress(total_steps=441)  # three validations
    validator = SimpleNamespace(validate=lambda trainer: ({"valid_loss": next(losses)}, []))
    with open_metrics_logger(tmp_path, progress, quiet=False, show_bar=False) as logger:
        fit_bigram_model(progress, logger=logger, validator=validator)
    assert progress.best["valid_loss"] == 1.0
