"""Seeded data is the same as in the first release, commit 5c98863.

`expected.jsonl` has one line for each pin. To print the line of a pin whose data was changed on
purpose, run `python -m tests.pins.test_seeded_data NAME`, and state the change in the changelog.
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import hfjax
from hfjax.waveforms import MODES

DIRECTORY = Path(__file__).parent
SEED = 7
# Relative to a window's RMS. A different draw changes a projection by about 1.
TOLERANCE = 2e-3
# The first preset of each list is synthesised, and the others must have the same `data` section.
PRESET_GROUPS = [
    ["paper-modulation", "best-modulation", "paper-grid", "quick"],
    ["paper-protocol", "best-protocol"],
    ["blind"],
    ["radar", "radar-mlp"],
    ["radar-narrow"],
    [
        "radioml", "radioml-cldnn", "radioml-cnn-transformer", "radioml-extended-frame-cnn",
        "radioml-mcnet", "radioml-resnet", "radioml-vgg", "radioml-vt-cnn2", "radioml-vt-cnn2-bn",
    ],
]  # fmt: skip


def compute_fingerprints(rows):
    """Return each row's RMS, and its projections on two fixed Gaussian vectors."""
    rows = np.asarray(rows)
    rows = np.concatenate([rows.real, rows.imag], axis=1).astype(float)
    # NumPy keeps the stream of `RandomState` frozen.
    vectors = np.random.RandomState(0).standard_normal((rows.shape[1], 2))
    return np.column_stack([np.linalg.norm(rows, axis=1), rows @ vectors]) / rows.shape[1] ** 0.5


def compute_dataset_pin(preset):
    """Fingerprint 24 windows, which include every mode of each pinned preset."""
    preset = DIRECTORY / preset if preset.endswith(".toml") else preset
    dataset = hfjax.dataset(preset, SEED)
    batch = jax.device_get(jax.jit(lambda step: dataset.batch(step, 24))(0))
    columns = {"label": batch.label, "snr_db": batch.snr_db, **batch.drawn}
    return {"samples": compute_fingerprints(batch.samples)} | {
        name: compute_fingerprints(values.reshape(1, -1)) for name, values in columns.items()
    }


def compute_mode_pin(mode):
    """Fingerprint 0.25 s of four transmissions, each from a different start."""

    @jax.jit
    def synthesise_window(seed, start):
        return MODES[mode].signal(jax.random.key(seed), hfjax.Window(start, 2000, 8000.0))

    rows = [synthesise_window(SEED + index, 21_001 * index) for index in range(4)]
    return {"samples": compute_fingerprints(rows)}


def compute_pin(name):
    kind, subject = name.split(":")
    return {"data": compute_dataset_pin, "mode": compute_mode_pin}[kind](subject)


def load_expected_pins():
    return dict(map(json.loads, (DIRECTORY / "expected.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("name", load_expected_pins())
def test_seeded_data_matches_pin(name):
    actual, expected = compute_pin(name), load_expected_pins()[name]
    assert actual.keys() == expected.keys()
    for column, fingerprints in expected.items():
        fingerprints = np.array(fingerprints)
        mismatches = ~(abs(actual[column] - fingerprints) <= TOLERANCE * fingerprints[:, :1])
        assert not mismatches.any(), f"{column} differs in rows {mismatches.any(1).nonzero()[0]}"


@pytest.mark.parametrize("presets", PRESET_GROUPS, ids=lambda presets: presets[0])
def test_preset_group_shares_pinned_data(presets):
    assert f"data:{presets[0]}" in load_expected_pins()
    for preset in presets[1:]:
        assert hfjax.load_config(preset).data == hfjax.load_config(presets[0]).data


if __name__ == "__main__":
    for pin_name in sys.argv[1:]:
        pin = {
            column: [[float(f"{value:.5g}") for value in row] for row in fingerprints]
            for column, fingerprints in compute_pin(pin_name).items()
        }
        print(json.dumps([pin_name, pin], separators=(",", ":")), flush=True)
