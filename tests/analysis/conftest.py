import pytest
import torch

from annotated_transformer.analysis.experiments import BASELINE
from annotated_transformer.analysis.splits import read_splits, tokenize_splits
from annotated_transformer.data.toy import toy_pairs


@pytest.fixture(scope="session")
def experiment_pairs():
    return toy_pairs("valid")[:160]


@pytest.fixture(scope="session")
def splits(experiment_pairs):
    return read_splits(experiment_pairs)


@pytest.fixture(scope="session")
def tokenized_splits(splits):
    return tokenize_splits(splits, BASELINE.settings)


@pytest.fixture
def build_arm_model(tokenized_splits):
    def build_model(arm=BASELINE, **overrides):
        with torch.random.fork_rng():
            return arm.override(**overrides).build_model(tokenized_splits).eval()

    return build_model
