import collections
import dataclasses

import pytest

import hfjax
from hfjax.backend.dispatch import ACCELERATOR_POLICY
from hfjax.models.network import get_network
from hfjax.training.trainer import Trainer
from hfjax.workflows.factories import build_source


@pytest.fixture
def create_trainer():
    def create_trainer(preset, overrides=(), source=None):
        config = hfjax.load_config(preset, overrides)
        source = source or build_source(config, None)
        return Trainer(
            get_network(config.network, config.data.task), source, config.training, config.parallel
        )

    return create_trainer


@pytest.fixture
def train_to_end():
    def train_to_end(trainer):
        run = trainer.upload_run(trainer.initialise_folds(0))
        return collections.deque(trainer.train_folds(run), 1)[0]

    return train_to_end


@pytest.fixture
def accelerator_policy():
    """The accelerator's program, without the compiler options that only its compiler takes."""
    return dataclasses.replace(ACCELERATOR_POLICY, training_options=())
