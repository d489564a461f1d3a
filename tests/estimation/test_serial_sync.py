"""The search for serial-tone modems' known symbols."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hfjax.estimation.analysis import measure_signal
from hfjax.estimation.serial_sync import (
    SYNC_GAPS_S,
    find_serial_sync,
    list_sync_protocols,
    load_sequences,
)
from hfjax.waveforms import MODES
from hfjax.waveforms.symbol_patterns import DATA_FLAG, PHASE_STEPS, parse_pattern
from tests.fixtures.emitters import RATE_HZ, make_band_noise, make_serial_tone

FRAME = next(item.points for item in load_sequences() if item.protocol == "stanag4285")


def search_all(samples):
    return find_serial_sync(samples, RATE_HZ, 0.0, list_sync_protocols(), 1)


def format_phases(phases):
    return "".join(chr(0x100 + int(phase) % PHASE_STEPS) for phase in phases)


def test_every_sequence_is_in_a_definition():
    patterns = {protocol: [] for protocol in list_sync_protocols()}
    patterns["ale3g"].append(parse_pattern("ale3g_guard", {}))
    for waveform in MODES.values():
        for variant in getattr(waveform, "variants", ()) if waveform.protocol in patterns else ():
            row = variant.pack_row()
            segments = np.split(row.patterns, row.pattern_starts[1:])
            patterns[waveform.protocol] += [np.tile(segment, 2) for segment in segments]
    for sequence in load_sequences():
        points = np.tile(sequence.points, 2) if sequence.period else sequence.points
        phases = format_phases(np.rint(np.angle(points) / (2 * np.pi) * PHASE_STEPS))
        expression = "".join(np.where(points == 0, ".", list(phases))).strip(".")
        assert any(
            re.search(expression, format_phases(pattern % DATA_FLAG))
            for pattern in patterns[sequence.protocol]
        ), sequence
    assert set(SYNC_GAPS_S) <= set(MODES)


@pytest.mark.parametrize("sequence", load_sequences(), ids=lambda sequence: sequence.protocol)
def test_sequence_matches_and_proves_no_other_protocol(sequence):
    signal = make_serial_tone(sequence.points, sequence.baud * 1.005, 2.5)
    best = search_all(signal + 0.4 * make_band_noise(3000, 2.5))[0]
    assert best.protocol == sequence.protocol or not best.is_proof
    assert find_serial_sync(signal, RATE_HZ, 0.0, [sequence.protocol], 1)


@settings(max_examples=8)
@given(st.floats(-0.008, 0.008), st.floats(-250, 250), st.booleans())
def test_frame_is_proof_at_0_db_with_any_clock_tuning_and_sideband(
    clock_error, offset_hz, inverted
):
    signal = make_serial_tone(FRAME, 2400 * (1 + clock_error), 2.5)
    signal *= np.exp(2j * np.pi * offset_hz / RATE_HZ * np.arange(len(signal)))
    best = search_all((signal.conj() if inverted else signal) + make_band_noise(3000, 2.5))[0]
    assert (best.protocol, best.is_proof, best.inverted) == ("stanag4285", True, inverted)


def test_other_symbols_with_same_period_are_no_proof():
    frame = np.exp(0.25j * np.pi * np.random.default_rng(1).integers(8, size=256))
    assert not any(match.is_proof for match in search_all(make_serial_tone(frame, 2400, 2.5)))


@pytest.mark.parametrize("samples", [make_band_noise(3000, 2.5), np.zeros(9000), np.ones(3)])
def test_noise_and_silence_match_nothing(samples):
    assert search_all(samples) == []


def test_measure_signal_gives_protocol_and_sideband():
    symbols = np.resize(FRAME, 7200)
    data = np.exp(0.25j * np.pi * np.random.default_rng(0).integers(8, size=len(symbols)))
    signal = np.where(symbols == 0, data, symbols).repeat(4).conj()
    measured = measure_signal(signal, 9600, 3000)
    assert (measured.sync_protocol, measured.inverted) == ("stanag4285", True)
