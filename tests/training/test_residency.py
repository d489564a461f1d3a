"""The bytes that one epoch moves between the host and the devices."""

import collections
import contextlib

import jax
import numpy as np
import pytest

import hfjax
from hfjax.data.stored.loader import open_data
from hfjax.training import executor
from hfjax.workflows.factories import build_source

# Less than one fold's parameters, in `small_config`.
MAX_CONTROL_BYTES = 1024
EPOCH_WINDOWS = 3 * (22 * 32 + 128)


@contextlib.contextmanager
def count_transfers():
    """A CPU device shares the host's memory, so `jax.transfer_guard` misses its downloads."""
    byte_counts = collections.Counter()

    def add_counter(owner, name, direction, get_array):
        function = getattr(owner, name)

        def call_counted(*arguments, **options):
            with jax.transfer_guard("allow"):
                result = function(*arguments, **options)
            for leaf in jax.tree.leaves(get_array(arguments, result)):
                byte_counts[direction] += leaf.nbytes if isinstance(leaf, jax.Array) else 0
            return result

        patch.setattr(owner, name, call_counted)

    array_type = type(jax.numpy.zeros(()))
    # Implicit uploads are errors, so the explicit ones are all there are.
    with pytest.MonkeyPatch.context() as patch, jax.transfer_guard_host_to_device("disallow"):
        for name in "device_put", "make_array_from_callback":
            add_counter(jax, name, "up", lambda _, result: result)
        for owner, name in (array_type, "__array__"), (np, "asarray"), (np, "array"):
            add_counter(owner, name, "down", lambda arguments, _: arguments[0])
        yield byte_counts


def measure_second_epoch(trainer, round_trip=False):
    run = trainer.upload_run(trainer.initialise_folds(0))
    assert run.states.weights.parameters[0].nbytes > MAX_CONTROL_BYTES
    run = next(run for run in trainer.train_folds(run) if run.histories[0].epochs)
    with count_transfers() as byte_counts:
        while len(run.histories[0].epochs) < 2:
            run = next(trainer.train_folds(trainer.upload_run(run) if round_trip else run))
    return byte_counts


@pytest.mark.parametrize(("endless", "index_bytes"), [(True, 0), (False, 4 * EPOCH_WINDOWS)])
def test_epoch_moves_only_scalars_and_indices(small_config, create_trainer, endless, index_bytes):
    byte_counts = measure_second_epoch(create_trainer(small_config, {"training.endless": endless}))
    assert 0 < byte_counts["down"] < MAX_CONTROL_BYTES
    assert 0 < byte_counts["up"] < MAX_CONTROL_BYTES + index_bytes


def test_training_is_traced_once_while_folds_are_initialised(
    small_config, create_trainer, monkeypatch
):
    # No other test has traced this program.
    trainer = create_trainer(small_config, {"training": {"optimiser": "sgd", "momentum": 0.123}})
    run = trainer.upload_run(trainer.initialise_folds(0))
    monkeypatch.setattr(executor, "train_chunk", None)
    arguments = trainer.executor.get_arguments(run.states, [executor.Assignment(0, 0, 1)])
    assert trainer.executor.program.trace(*arguments).jaxpr.eqns


def test_transfer_count_catches_state_that_visits_the_host(small_config, create_trainer):
    trainer = create_trainer(small_config, {"training.endless": True})
    byte_counts = measure_second_epoch(trainer, round_trip=True)
    assert min(byte_counts["up"], byte_counts["down"]) > 20 * MAX_CONTROL_BYTES


def test_chunk_donates_the_state(small_config, create_trainer):
    trainer = create_trainer(small_config)
    initial = trainer.upload_run(trainer.initialise_folds(0))
    next(trainer.train_folds(initial))
    assert all(array.is_deleted() for array in jax.tree.leaves(initial.states))


def test_stored_windows_are_read_before_waiting_for_the_device(
    small_config, create_trainer, tmp_path, monkeypatch
):
    hfjax.generate(small_config, 1200, tmp_path / "data.npz", progress=False)
    config, events = hfjax.load_config(small_config), []
    source = build_source(config, open_data(tmp_path / "data.npz", config.data.task))
    trainer = create_trainer(small_config, source=source)
    runs = trainer.train_folds(trainer.upload_run(trainer.initialise_folds(0)))
    next(runs)

    def log_calls(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: events.append(name) or function(*args))

    for owner, name in (trainer.executor, "program"), (source, "get_inputs"), (jax, "device_get"):
        log_calls(owner, name)
    next(runs)
    assert events == ["program", "get_inputs", "get_inputs", "device_get"]
