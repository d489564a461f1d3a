"""The sync searches, on signals from a modulator and sync tables that are written out here."""

import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hfjax.core.protocol_files import PROTOCOL_DIRECTORY, merge_variant_keys
from hfjax.core.types import Sampling
from hfjax.recordings.blocks import Block
from hfjax.waveforms.families.patterns import SILENCE, parse_pattern
from hfjax.wideband.baseband import Baseband
from hfjax.wideband.history import SpectrumHistory
from hfjax.wideband.slotted.audio import identify_slotted_signal
from hfjax.wideband.slotted.block_search import find_transmissions
from hfjax.wideband.slotted.modes import load_syncs
from hfjax.wideband.slotted.schedule import TrackSpan
from hfjax.wideband.slotted.search import SlottedSearch
from hfjax.wideband.slotted.verification import compute_significance
from hfjax.wideband.transform import FrameGrid, transform_blocks

RATE_HZ = 2000
FT8_S = 12.64
WSPR_SYNC = (
    "110000001000111000100101111000000010010100000010110011010001101000011010101010010"
    "010110001101010001000001001001110110011010001110000010100110000000110101100011000"
)
FT8_SYNCS = [sync for sync in load_syncs() if sync.baud == 6.25]
LAYOUTS = [(sync, layout) for sync in load_syncs() for layout in sync.layouts]


def draw_ft8_tones(rng):
    tones = rng.integers(8, size=79)
    for start in 0, 36, 72:
        tones[start : start + 7] = 3, 1, 4, 0, 6, 5, 2
    return tones


def generate_noise(rng, duration_s):
    """Return complex noise with unit power in 3 kHz."""
    scale = np.sqrt(RATE_HZ / 3000 / 2)
    return scale * rng.standard_normal(2 * round(duration_s * RATE_HZ)).view(complex)


def add_mfsk(samples, tones, baud, spacing_hz, centre_hz, start_s, snr_db, drift_hz=0.0):
    """Add continuous-phase FSK whose tones count from `centre_hz`."""
    positions = (np.arange(len(samples)) / RATE_HZ - start_s) * baud
    is_on = (positions >= 0) & (positions < len(tones))
    frequencies_hz = centre_hz + spacing_hz * tones[positions[is_on].astype(int)]
    frequencies_hz = frequencies_hz + drift_hz * (positions[is_on] / len(tones) - 0.5)
    samples[is_on] += 10 ** (snr_db / 20) * np.exp(2j * np.pi * frequencies_hz.cumsum() / RATE_HZ)


def add_ft8(samples, rng, centre_hz, start_s, snr_db, sign=1):
    add_mfsk(samples, draw_ft8_tones(rng) - 3.5, 6.25, sign * 6.25, centre_hz, start_s, snr_db)


def search_block(samples, syncs, band_hz=(-900, 900)):
    baseband = Baseband(samples.astype(np.complex64), RATE_HZ, 0.0, 0.0, RATE_HZ)
    return sorted(find_transmissions(baseband, syncs, band_hz), key=lambda item: item.centre_hz)


def search_stream(samples, band_hz):
    """Return the search after one track in `band_hz`, that track, and (time, record) pairs."""
    grid = FrameGrid(Sampling(RATE_HZ, iq=True))
    history, search, reports = SpectrumHistory(grid, 0.0), SlottedSearch(), []
    for step in transform_blocks([Block(samples.astype(np.complex64), 0)], grid):
        history.append_step(step)
        track = TrackSpan(1, *band_hz, 0.0, history.end_s, -20.0)
        advance = search.finish_stream if step.is_run_end else search.run_due_searches
        reports += [(history.end_s, record) for record in advance(history, [track])]
    return search, track, reports


def test_load_syncs_agrees_with_pattern_parser():
    for sync, layout in LAYOUTS:
        definition = tomllib.loads((PROTOCOL_DIRECTORY / f"{sync.protocol}.toml").read_text())
        keys = merge_variant_keys(definition, layout.mode)[0]
        letters = tuple(keys.get("letters", {}).items())
        elements = parse_pattern(keys["preamble"], keys["tone_count"], letters)
        expected = [item.choices for item in elements if item.choices != (SILENCE,)]
        assert [tuple(np.flatnonzero(row)) for row in sync.is_allowed] == expected


@pytest.mark.parametrize(
    ("mode", "spacing_bauds"),
    [
        ("ft4", 1),
        ("ft2", -1),
        ("js8", -1),
        ("js8-turbo", 1),
        ("fst4-15", -1),
        ("jt9", 1),
        ("jt65a", -1),
        ("jt65b", 2),
        ("q65-30", -2),
    ],
)
def test_find_transmissions_identifies_mode_and_sideband(mode, spacing_bauds):
    rng = np.random.default_rng(0)
    sync = next(sync for sync, layout in LAYOUTS if layout.mode == mode)
    tones = np.array([rng.choice(np.flatnonzero(row)) for row in sync.is_allowed])
    samples, snr_db = generate_noise(rng, sync.duration_s + 1), 10 * np.log10(30 * sync.baud / 3000)
    spacing_hz, tones = spacing_bauds * sync.baud, tones - (sync.tone_count - 1) / 2
    add_mfsk(samples, tones, sync.baud, spacing_hz, 31.0, 0.43, snr_db)
    (found,) = search_block(samples, load_syncs(), (-220, 280))
    assert (found.layout.mode, found.layout.spacing_hz) == (mode, pytest.approx(spacing_hz))
    assert found.centre_hz == pytest.approx(31, abs=sync.baud / 4)
    assert found.start_s == pytest.approx(0.43, abs=0.25 / sync.baud)
    assert found.snr_db == pytest.approx(snr_db, abs=1)


@given(st.floats(-500, 500), st.floats(-5, 8), st.floats(-17, 20), st.sampled_from([1, -1]))
def test_find_transmissions_measures_ft8_anywhere_in_block(centre_hz, start_s, snr_db, sign):
    rng = np.random.default_rng(0)
    samples = generate_noise(rng, 15)
    add_ft8(samples, rng, centre_hz, start_s, snr_db, sign)
    (found,) = search_block(samples, FT8_SYNCS)
    assert (found.layout.mode, found.layout.spacing_hz) == ("ft8", sign * 6.25)
    assert found.centre_hz == pytest.approx(centre_hz, abs=1.5)
    assert found.start_s == pytest.approx(start_s, abs=0.04)
    assert found.snr_db == pytest.approx(snr_db, abs=1.2)


def test_find_transmissions_separates_overlapping_ft8():
    rng = np.random.default_rng(1)
    samples = generate_noise(rng, 15)
    for centre_hz, start_s, snr_db in (100, 0.5, 10), (109, 1.3, -8), (122, 0.9, 0):
        add_ft8(samples, rng, centre_hz, start_s, snr_db)
    found = search_block(samples, FT8_SYNCS)
    assert [item.centre_hz for item in found] == pytest.approx([100, 109, 122], abs=1.5)


def test_find_transmissions_rejects_noise_silence_and_mfsk_without_sync():
    rng = np.random.default_rng(2)
    samples = generate_noise(rng, 30)
    for centre_hz, baud, tone_count in (-400, 6.25, 8), (0, 20.8333, 4), (300, 1.4648, 4):
        add_mfsk(samples, rng.integers(tone_count, size=700), baud, baud, centre_hz, 0, 10)
    assert not search_block(samples, load_syncs())
    assert not search_block(np.zeros(15 * RATE_HZ), load_syncs())


def test_find_transmissions_rejects_noise_with_period_of_costas_arrays():
    period = generate_noise(np.random.default_rng(4), 36 / 6.25)
    assert not search_block(np.tile(period, 3), FT8_SYNCS)


@pytest.mark.parametrize("tail_index", [0.5, 5])
def test_compute_significance_bounds_false_alarm_rate(tail_index):
    rng, letters = np.random.default_rng(3), np.tile([3, 1, 4, 0, 6, 5, 2], 3)
    trials = rng.pareto(tail_index, (1000, 21, 7))
    significances = np.array([compute_significance(trial, letters)[0] for trial in trials])
    assert 0 < np.mean(significances > 3) < np.exp(-3)
    assert compute_significance(np.eye(7)[letters], letters) == pytest.approx([21 * np.log(7)] * 2)


def test_search_reports_ft8_slots_without_duplicates_or_delay():
    rng = np.random.default_rng(4)
    samples, starts_s = generate_noise(rng, 70), [-4.0, 11.0, 26.0, 41.0, 56.0]
    for start_s in starts_s:
        add_ft8(samples, rng, 200, start_s, -12)
    # No track covers this one.
    add_ft8(samples, rng, -600, 26.4, -16, sign=-1)
    search, track, reports = search_stream(samples, (175, 225))
    (mirrored,) = [record for _, record in reports if record.inverted]
    assert mirrored.centre_hz == pytest.approx(-600, abs=1.5)
    ends_s = [record.end_s for _, record in reports if not record.inverted]
    assert ends_s == pytest.approx(np.add(starts_s, FT8_S), abs=0.05)
    assert all(time_s - record.end_s < 1 for time_s, record in reports[1:])
    assert search.is_explained(track)
    assert not search.is_explained(track._replace(snr_db=10.0))
    assert not search.is_explained(track._replace(low_hz=400, high_hz=450))


def test_search_finds_drifting_wspr_at_minus_25_db():
    rng = np.random.default_rng(5)
    samples, baud = generate_noise(rng, 135), 12000 / 8192
    tones = 2 * rng.integers(2, size=162) + np.array(list(WSPR_SYNC), int)
    add_mfsk(samples, tones - 1.5, baud, baud, -300, 14.0, -25, drift_hz=1.5)
    search, track, ((_, record),) = search_stream(samples, (-306, -294))
    assert (record.protocol, record.inverted, record.tone_count) == ("wspr", False, 4)
    assert (record.start_s, record.end_s) == pytest.approx((14, 124.6), abs=0.2)
    assert (record.centre_hz, record.snr_db) == pytest.approx((-300, -25), abs=1)
    assert {"wspr", "jt9"} & search.list_excluded_modes(track) == {"jt9"}


def test_identify_slotted_signal_in_audio():
    rng = np.random.default_rng(6)
    samples = generate_noise(rng, 9)
    assert identify_slotted_signal(samples.real, RATE_HZ) is None
    add_ft8(samples, rng, 640, -2.0, 0)
    record = identify_slotted_signal(samples.real, RATE_HZ)
    assert (record.mode, record.centre_hz) == ("ft8", pytest.approx(640, abs=1.5))
    assert identify_slotted_signal(samples.real, RATE_HZ, ["wspr"]) is None
