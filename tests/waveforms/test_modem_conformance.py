"""The modem and image families against published vectors, recordings and other encoders."""

import ctypes
import ctypes.util

import jax
import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from hfjax.core.base_config import parse_config
from hfjax.core.errors import UserError
from hfjax.dsp.filters import root_raised_cosine
from hfjax.waveforms import MODES, serial_sequences
from hfjax.waveforms.families import get_family
from hfjax.waveforms.symbol_patterns import DATA_FLAG, PHASE_STEPS, parse_pattern
from tests.waveforms.modem_measurements import extract_carrier, measure_frequency_hz
from tests.waveforms.test_families import CHUNK_SAMPLES, compile_kernels

RATE_HZ = 8000


def synthesise_audio(mode, seconds, seed=0):
    """Analytic audio from the start of a transmission."""
    starts = range(0, int(seconds * RATE_HZ), CHUNK_SAMPLES)
    chunks = [compile_kernels(8000.0)[mode](jax.random.key(seed), start) for start in starts]
    baseband = np.concatenate([chunk for _, chunk in chunks])[: int(seconds * RATE_HZ)]
    turns = float(chunks[0][0].centre_hz) / RATE_HZ * np.arange(len(baseband))
    return baseband * np.exp(2j * np.pi * turns)


def read_audio(directory, pattern, start_s=0, end_s=None):
    (path,) = directory.glob(pattern)
    samples, rate_hz = soundfile.read(path, always_2d=True)
    return soxr.resample(
        samples[int(start_s * rate_hz) : end_s and int(end_s * rate_hz), 0], rate_hz, RATE_HZ
    )


def list_codes(variant, max_count):
    """The variant's pattern codes from its start, with the fewest repetitions of each segment."""
    row = variant.pack_row()
    segments = zip(variant.list_segments(), row.pattern_starts, row.pattern_lengths, strict=True)
    return np.concatenate(
        [
            np.resize(row.patterns[start : start + length], int(segment.count[0]) * unit)
            for (segment, unit), start, length in segments
        ]
    )[:max_count]


def measure_step_errors(audio, variant, codes, compares_data=False):
    """The audio's phase steps less those of `codes`, in eighths of a turn, at the alignment where
    the known symbols match best. Steps do not depend on tuning."""
    rate_hz = 8 * variant.baud
    audio = soxr.resample(audio.real, RATE_HZ, rate_hz)
    mixed = audio * np.exp(-2j * np.pi * variant.centre_hz / rate_hz * np.arange(len(audio)))
    points = signal.fftconvolve(mixed, root_raised_cosine(np.arange(-64, 65) / 8, 0.3))
    expected = np.exp(2j * np.pi * np.diff((codes % DATA_FLAG).astype(int)) / PHASE_STEPS)
    is_known = np.maximum(codes[1:], codes[:-1]) < DATA_FLAG
    template = np.kron(expected * is_known, np.arange(8) == 0)
    steps = np.pad(points[8:] * points[:-8].conj(), (0, len(template)))
    start = abs(signal.correlate(steps, template, "valid")).argmax()
    errors = steps[start::8][: len(expected)] * expected.conj()
    return np.angle(errors * errors[is_known].sum().conj())[is_known | compares_data] * 4 / np.pi


@pytest.fixture
def catalogue(recordings):
    return recordings.parent / "catalogue"


def test_scramblers_start_as_published():
    assert "".join(map(str, serial_sequences.MIL110A_SCRAMBLER[:16])) == "0243364576705543"
    assert "".join(map(str, serial_sequences.STANAG4285_FRAME[80:96])) == "7770476705364044"


@pytest.mark.parametrize("mode", ["stanag4285", "stanag4529", "ale3g-field-bw0"])
def test_samples_carry_the_known_symbols(mode):
    variant = MODES[mode].variants[0]
    errors = measure_step_errors(synthesise_audio(mode, 0.5), variant, list_codes(variant, 640))
    assert np.percentile(abs(errors), 99) < 0.3


@pytest.mark.parametrize(("rate", "interleaver"), [(2400, "S"), (600, "S"), (1200, "L"), (75, "S")])
def test_110a_preamble_and_probes_match_another_modem(recordings, rate, interleaver):
    preamble = f"mil110a_preamble({rate},{24 if interleaver == 'L' else 3})"
    (variant,) = (v for v in MODES["mil110a"].variants if v.segments[0].symbols == preamble)
    audio = read_audio(recordings, f"mil110a/tx_{rate}{interleaver}_*")
    errors = measure_step_errors(audio, variant, list_codes(variant, -1))
    assert np.mean(abs(errors) < 1) > 0.995 and np.mean(abs(errors[-30:]) < 1) > 0.9


@pytest.mark.parametrize(
    ("mode", "variant_index", "pattern", "interval_s", "symbols"),
    [
        ("stanag4285", 0, "../recordings/stanag4285/stanag_4285.wav", (0, 2), (0, 80)),
        ("stanag4285", 0, "../recordings/stanag4285/stanag_4285.wav", (0, 2), (80, 256)),
        ("stanag4539-110d-48", 0, "mil110d/*", (1.2, 2), (576, 672)),
        ("hfdl-single", 0, "hfdl/*", (1.9, 2.6), (448, 702)),
        ("ale3g-field-bw0", 0, "ale3g/*", (4.7, 5.5), (256, 640)),
        ("ale3g-field-bw2", 2, "ale3g/*", (16, 18.7), (0, 6064)),
    ],
)
def test_known_symbols_match_a_recording(
    catalogue, mode, variant_index, pattern, interval_s, symbols
):
    variant = MODES[mode].variants[variant_index]
    codes, audio = (
        list_codes(variant, None)[slice(*symbols)],
        read_audio(catalogue, pattern, *interval_s),
    )
    # Chance would put a quarter of the steps within an eighth of a turn.
    assert np.mean(abs(measure_step_errors(audio, variant, codes)) < 1) > 0.55


def test_110d_scrambler_matches_a_recording(catalogue):
    (variant,) = MODES["stanag4539-110d-48"].variants
    # A probe aligns the block before it, whose BPSK data can only reverse the steps.
    codes, audio = list_codes(variant, None)[576:672], read_audio(catalogue, "mil110d/*", 3.9, 4.3)
    errors = measure_step_errors(audio, variant, codes, compares_data=True)
    assert abs(errors - 4 * np.round(errors / 4)).max() < 1


def measure_stagger(audio, variant):
    """The time of each tone's envelope peak after that of the lowest, in symbols."""
    clock = np.exp(2j * np.pi * variant.baud / RATE_HZ * np.arange(len(audio)))
    tones = [
        extract_carrier(audio, RATE_HZ, hz, 2 * variant.baud) for hz in variant.data.frequencies_hz
    ]
    lines = abs(np.array(tones)) ** 2 @ clock
    return np.angle(lines / lines[0]) / (2 * np.pi)


@pytest.mark.parametrize(
    ("mode", "pattern", "interval_s"),
    [("clover2000-fec", "clover2000/*", (23, 25)), ("clover2500", "clover2500/*", (6.8, 9.8))],
)
def test_clover_tone_order_matches_a_recording(catalogue, mode, pattern, interval_s):
    variant = MODES[mode].variants[0]
    expected = measure_stagger(read_audio(catalogue, pattern, *interval_s), variant)
    difference = measure_stagger(synthesise_audio(mode, 3), variant) - expected
    assert abs(difference - difference.round()).max() < 0.03


def test_fax_sends_start_tone_phasing_and_stop_tone_with_no_phase_jump():
    frequency_hz = measure_frequency_hz(synthesise_audio("fax", 90, seed=3), RATE_HZ)
    assert 1498 < frequency_hz.min() < 1502 and 2298 < frequency_hz.max() < 2302
    for part, tone_hz in (frequency_hz[:32_000], 300), (frequency_hz[-32_000:], 450):
        assert abs(np.fft.rfft(part - part.mean())).argmax() / 4 == tone_hz
    white_fraction = np.mean(frequency_hz[40_000:136_000] > 1900)
    assert abs(white_fraction - 0.5) == pytest.approx(0.45, abs=0.002)


@pytest.mark.parametrize(
    ("mode", "encoder"),
    [("martin1", "MartinM1"), ("martin2", "MartinM2"), ("robot36", "Robot36"), ("pd120", "PD120")],
)
def test_sstv_header_and_sync_match_pysstv(mode, encoder):
    encoder = getattr(pytest.importorskip("pysstv.color"), encoder)
    image = pytest.importorskip("PIL.Image").new("RGB", (encoder.WIDTH, encoder.HEIGHT), "grey")
    tones = encoder(image, RATE_HZ, 16).gen_freq_bits()
    tones_hz, lengths_ms = np.array([next(tones) for _ in range(30_000)]).T
    expected_hz = tones_hz[np.searchsorted(np.cumsum(lengths_ms), np.arange(40_000) / 8)]
    actual_hz = measure_frequency_hz(synthesise_audio(f"sstv-{mode}", 7), RATE_HZ)
    # Align the ends of the leaders' first 1900 Hz.
    actual_hz = actual_hz[np.argmax(actual_hz < 1500) - 2400 :][:40_000]
    is_control = (expected_hz < 1400) | (actual_hz < 1400)
    assert is_control.sum() > 2700
    assert np.mean(abs(actual_hz - expected_hz)[is_control] < 5) > 0.96


@pytest.mark.parametrize(("mode", "number"), [("700d", 7), ("700e", 13), ("datac1", 10)])
def test_freedv_pilots_match_codec2(mode, number):
    if not (name := ctypes.util.find_library("codec2")):
        pytest.skip("libcodec2 is not installed")
    library, pointer = ctypes.CDLL(name), lambda array: array.ctypes.data_as(ctypes.c_void_p)
    library.freedv_open.restype = ctypes.c_void_p
    modem, rng = ctypes.c_void_p(library.freedv_open(number)), np.random.default_rng(0)
    transmit = library.freedv_rawdatatx if mode == "datac1" else library.freedv_tx
    frame_samples, frames = library.freedv_get_n_tx_modem_samples(modem), []
    while len(frames) * frame_samples < 8 * RATE_HZ:
        frames.append(np.zeros(frame_samples, np.int16))
        payload = rng.integers(-9000, 9000, RATE_HZ, np.int16)
        transmit(modem, pointer(frames[-1]), pointer(payload))
    library.freedv_close(modem)

    # Averaging over frames leaves the pilot symbol.
    (variant,) = MODES[f"freedv-{mode}"].variants
    period = round(variant.pilots.frame_symbols / variant.baud * RATE_HZ)
    expected, actual = (
        audio[: 8 * RATE_HZ // period * period].reshape(-1, period).mean(0)
        for audio in (np.concatenate(frames), synthesise_audio(f"freedv-{mode}", 8))
    )
    pilot = actual[: round(RATE_HZ / variant.baud)]
    parts = np.lib.stride_tricks.sliding_window_view(
        np.tile(signal.hilbert(expected), 2), len(pilot)
    )
    correlations = abs(parts @ pilot.conj()) / np.linalg.norm(parts, axis=1)
    assert correlations.max() / np.linalg.norm(pilot) > 0.8


def test_codan_chirp_sweeps_band_once_per_period():
    frequency_hz = measure_frequency_hz(synthesise_audio("codan-chirp", 1), RATE_HZ)
    slope, _ = np.polyfit(np.arange(20, 80) / RATE_HZ, frequency_hz[20:80], 1)
    assert 2450 < slope / 80 < 2950


@given(st.text("01234567", min_size=1, max_size=9), *[st.integers(1, 7)] * 4)
def test_pattern_term_is_sliced_then_rotated_then_repeated(digits, start, length, rotation, count):
    codes = parse_pattern(f"d {digits}[{start}:{start + length}]+{rotation}*{count}", {})
    tribits = [(int(digit) + rotation) % 8 for digit in (digits * 14)[start : start + length]]
    assert codes.tolist() == [DATA_FLAG] + [15 * tribit for tribit in tribits] * count


SERIAL = {"baud": 2400, "segments": [{"symbols": "d"}]}
CARRIERS = {"baud": 50, "data": {"hz": [1000], "count": 8, "spacing_hz": 60}}


@pytest.mark.parametrize(
    ("family", "keys", "message"),
    [
        ("serial_tone", SERIAL | {"segments": [{"symbols": "089"}]}, "is not a term"),
        ("serial_tone", SERIAL | {"segments": [{"symbols": "frnak(4)"}]}, "frank"),
        ("serial_tone", SERIAL | {"segments": [{"symbols": "chu(16)"}]}, "length,root"),
        ("serial_tone", SERIAL | {"segments": [{"symbols": "d*99999"}]}, "1 to 65536 symbols"),
        ("serial_tone", SERIAL | {"segments": [{"symbols": "d", "once": True}]}, "without once"),
        ("serial_tone", SERIAL | {"constellation": "9psk"}, "unknown constellation"),
        ("multicarrier", CARRIERS | {"segments": [{"groups": ["pilot"]}]}, "unknown group"),
        ("multicarrier", CARRIERS | {"baud": 1}, "must lie in"),
        ("pulse", {"rate_hz": 0.2}, "rate_hz must be from"),
        ("raster", {"line": [["luma", 5]], "line_count": 1}, "100 to 2000 ms"),
    ],
)
def test_invalid_variant_is_rejected_with_its_cause(family, keys, message):
    with pytest.raises(UserError, match=message):
        parse_config(get_family(family).variant_type, keys, "modes.example")
