"""FSK, MFSK and PSK modes against independent encoders and decoders, and real recordings."""

import functools
import re
import shutil
import subprocess

import jax
import numpy as np
import pytest
import soundfile
import soxr
from scipy import signal

from hfjax.core.types import Sampling
from hfjax.dsp.window import Window
from hfjax.recordings.reader import open_recording
from hfjax.waveforms import MODES
from hfjax.waveforms.families.patterns import SILENCE, parse_pattern
from hfjax.waveforms.families.table import ModeTable
from hfjax.waveforms.payloads import alphabets

MESSAGE = "THE QUICK BROWN FOX JUMPS OVER THE LAZY DOG"
CONTACT = "K1ABC W9XYZ FN42"
RATE_HZ, CENTRE_HZ, CHUNK_SAMPLES = 12_000, 1500, 1 << 17
RTTY_MODES = {"rtty-45-170": (45.45, 170), "rtty-50-450": (50, 450), "rtty-100-850": (100, 850)}
# The commands that print WSJT-X's tones.
WSJTX_ENCODERS = {
    "ft8": ["ft8code", CONTACT],
    "ft4": ["ft4code", CONTACT],
    "jt65a": ["jt65code", CONTACT],
    "jt9": ["jt9code", CONTACT],
    "q65-15": ["q65code", CONTACT],
    "wspr": ["wsprcode", "K1ABC FN42 37"],
}
# The slot in seconds, then the options of WSJT-X's decoder, jt9.
WSJTX_DECODERS = {
    "ft8": (15, "--ft8"),
    "ft4": (7.5, "--ft4"),
    "jt65a": (60, "--jt65", "-f", "1412", "-L", "1300", "-H", "1600"),
    "q65-15": (15, "--q65", "-p", "15", "-f", "1287", "-F", "20"),
}


def run_program(*command, **options):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


@functools.cache
def encode_with_wsjtx(mode):
    output = re.split("[Cc]hannel symbols.*", run_program(*WSJTX_ENCODERS[mode]))[1]
    if mode == "jt65a":
        # jt65code prints only the data symbols, so the definition supplies the sync.
        data = (int(number) + 2 for number in output.split())
        pattern = "".join(MODES[mode].variants[0].preamble[0].pattern.split())
        return [next(data) if letter == "d" else 0 for letter in pattern]
    if mode in ("ft8", "ft4"):
        return [int(digit) for digit in "".join(re.findall(r"\b\d+\b", output))]
    return [int(number) for number in re.findall(r"\d+", output.split("Decoded")[0])]


def encode_ax25(text):
    """The bits of a UI frame from N0CALL to CQ, with its checksum and bit stuffing."""
    frame = bytes(2 * ord(character) for character in "CQ    pN0CALL0")
    frame = frame[:-1] + bytes([frame[-1] | 1, 0x03, 0xF0]) + text.encode()
    bits, register = [byte >> index & 1 for byte in frame for index in range(8)], 0xFFFF
    for bit in bits:
        register = register >> 1 ^ 0x8408 * ((register ^ bit) & 1)
    bits += [~register >> index & 1 for index in range(16)]
    return "".join(map(str, bits)).replace("11111", "111110")


def replace_payload(mode, *patterns):
    """The first variant of `mode`, sending only `patterns`."""
    variant = MODES[mode].variants[0]
    keys = {name: getattr(variant, name) for name in variant.model_fields_set}
    for name in {"baud", "shift_hz"} & keys.keys():
        keys[name] = {"one_of": list(keys[name])}
    return type(variant)(**keys | {"preamble": list(patterns), "body": [], "postamble": []})


@functools.cache
def compile_kernel():
    """One table of the built-in modes under test, and of copies that carry known messages."""
    modes = {mode: MODES[mode].variants for mode in ("navtex", "psk31", "qpsk31", "dominoex-11")}
    modes |= {mode: MODES[mode].variants for mode in ("ccir493", "dsc")}
    for mode in RTTY_MODES:
        characters = "".join(f"a {{ita2={character}}} z" for character in f"^^{MESSAGE}^^")
        modes[mode] = [replace_payload(mode, "1*20", characters, "1*20")]
    modes["packet"] = [replace_payload("packet", f"F*30 ~({encode_ax25(MESSAGE)}) F*4")]
    modes["psk31-message"] = [replace_payload("psk31", f"r*32 ~{{varicode={MESSAGE} 01 abc}} r")]
    for mode in WSJTX_DECODERS if shutil.which("jt9") else ():
        tones = " ".join(f"[{tone}]" for tone in encode_with_wsjtx(mode))
        modes[mode] = [replace_payload(mode, tones)]
    table = ModeTable(MODES["rtty"].family, modes)

    @jax.jit
    def synthesise_chunk(mode_index, key, start):
        parameters = table.sample_parameters(mode_index, key)
        return table.modulate(parameters, key, Window(start, CHUNK_SAMPLES, RATE_HZ))

    return table.mode_names, synthesise_chunk


def synthesise_audio(mode, seconds, seed=0, delay_s=0.0):
    mode_names, synthesise_chunk = compile_kernel()
    starts = np.arange(0, int(seconds * RATE_HZ), CHUNK_SAMPLES) - int(delay_s * RATE_HZ)
    chunks = [synthesise_chunk(mode_names.index(mode), jax.random.key(seed), s) for s in starts]
    baseband = np.concatenate(chunks)[: int(seconds * RATE_HZ)]
    carrier = np.exp(2j * np.pi * CENTRE_HZ / RATE_HZ * np.arange(len(baseband)))
    return 0.5 * (baseband * carrier).real


def read_recording(path):
    segments = open_recording(path).read_segments(Sampling(RATE_HZ))
    return np.concatenate([block for segment in segments for block in segment.blocks])


def mix_down(samples, centre_hz, width_hz):
    mixed = samples * np.exp(-2j * np.pi * centre_hz / RATE_HZ * np.arange(len(samples)))
    return signal.sosfiltfilt(signal.butter(4, width_hz / 2, fs=RATE_HZ, output="sos"), mixed)


def measure_frequency_hz(baseband):
    return np.angle(baseband[1:] * baseband[:-1].conj()) * RATE_HZ / (2 * np.pi)


def slice_100_baud(samples, centre_hz):
    """The bits at each of 12 clock phases. A 1 is the upper tone."""
    frequency_hz = measure_frequency_hz(mix_down(samples, centre_hz, 300))
    smoothed = signal.fftconvolve(frequency_hz, np.ones(60), "same")
    return [(smoothed[start::120] > 0).astype(int) for start in range(0, 120, 10)]


@pytest.mark.parametrize("mode", RTTY_MODES)
def test_minimodem_decodes_rtty(tmp_path, mode):
    baud, shift_hz = RTTY_MODES[mode]
    audio = soxr.resample(synthesise_audio(mode, 400 / baud), RATE_HZ, 48_000)
    soundfile.write(tmp_path / "rtty.wav", audio, 48_000)
    tones = "-M", str(CENTRE_HZ + shift_hz / 2), "-S", str(CENTRE_HZ - shift_hz / 2)
    framing = "--baudot", "--stopbits", "1.5", str(baud)
    decoded = run_program("minimodem", "--rx", "-q", "-f", tmp_path / "rtty.wav", *tones, *framing)
    assert MESSAGE in decoded


def test_dire_wolf_decodes_packet(tmp_path):
    audio = synthesise_audio("packet", 4)
    # Dire Wolf expects tones at 1600 and 1800 Hz.
    shifted = signal.hilbert(audio) * np.exp(2j * np.pi * 200 / RATE_HZ * np.arange(len(audio)))
    soundfile.write(tmp_path / "packet.wav", soxr.resample(shifted.real, RATE_HZ, 48_000), 48_000)
    assert f"N0CALL>CQ:{MESSAGE}" in run_program("atest", "-B", "300", tmp_path / "packet.wav")


@pytest.mark.parametrize("mode", [mode for mode in WSJTX_ENCODERS if mode != "jt65a"])
def test_wsjtx_tones_fit_the_frame(mode):
    variant = MODES[mode].variants[0]
    letters = tuple(variant.letters.items())
    elements = parse_pattern(variant.preamble[0].pattern, variant.tone_count, letters)
    for element, tone in zip(elements, encode_with_wsjtx(mode), strict=True):
        assert tone in element.choices or element.choices == (SILENCE,)


@pytest.mark.parametrize("mode", WSJTX_DECODERS)
def test_wsjtx_decodes_its_tones_from_the_kernel(tmp_path, mode):
    run_program(*WSJTX_ENCODERS[mode])
    slot_s, *options = WSJTX_DECODERS[mode]
    audio = synthesise_audio(mode, slot_s, delay_s=0.5)
    noise = np.random.default_rng(0).normal(size=len(audio))
    soundfile.write(tmp_path / "000000_000000.wav", 0.04 * audio + 0.05 * noise, RATE_HZ)
    assert CONTACT in run_program("jt9", *options, "-d", "1", "000000_000000.wav", cwd=tmp_path)


def decode_navtex_pairs(samples, centre_hz):
    """Each pair of characters, at the timing and polarity that give the most valid repeats."""
    candidates = [
        (bits ^ polarity)[start:][: (len(bits) // 14 - 1) * 14].reshape(-1, 2, 7)
        @ 2 ** np.arange(7)
        for bits in slice_100_baud(samples, centre_hz)
        for start in range(14)
        for polarity in (0, 1)
    ]
    valid = list(alphabets.CCIR476.values())
    return max(candidates, key=lambda c: np.sum((c[:-2, 0] == c[2:, 1]) & np.isin(c[2:, 1], valid)))


def convert_navtex_to_text(codes):
    characters = {code: character for character, code in alphabets.CCIR476.items()}
    return "".join(characters.get(code, "?") for code in codes)


def test_navtex_has_phasing_header_repeats_and_trailer():
    pairs = decode_navtex_pairs(synthesise_audio("navtex", 28.2), CENTRE_HZ)
    first, second = map(convert_navtex_to_text, pairs.T)
    assert re.match("r{8,}ZCZC .+NNNNa{7,}", first)
    assert second[2:190] == first[:188].replace("r", "a")


def test_navtex_recording_has_the_same_alphabet_and_repeats(recordings):
    pairs = decode_navtex_pairs(read_recording(recordings / "navtex" / "navtex_example.wav"), 1000)
    first, second = map(convert_navtex_to_text, pairs.T)
    for text in first, second:
        assert "NOW IS THE TIME FOR ALL GOOD MEN TO COME TO THE AID" in text
    assert second.index("NOW IS") == first.index("NOW IS") + 2


def decode_dsc(samples, centre_hz):
    """The characters from the first phasing character on, until one fails its check bits."""
    values = {
        "".join(map(str, bits)): ord(c) for c, bits in alphabets.get_alphabet("dsc").codes.items()
    }
    calls = []
    for bits in slice_100_baud(samples, centre_hz):
        for text in ("".join(map(str, bits ^ polarity)) for polarity in (0, 1)):
            words = re.findall(".{10}", text[max(text.find("1011111001"), 0) :])
            codes = [*map(values.get, words), None]
            calls.append(codes[: codes.index(None)])
    return max(calls, key=len)


def test_dsc_has_phasing_and_repeats():
    codes = decode_dsc(synthesise_audio("dsc", 10), CENTRE_HZ)
    assert codes[0:12:2] == [125] * 6 and codes[1:16:2] == list(range(111, 103, -1))
    assert codes[17:55:2] == codes[12:50:2]


def test_ccir493_opens_as_its_recording_does(recordings):
    path = next((recordings.parent / "catalogue" / "ccir493_selcall").glob("*.ogg"))
    recorded = decode_dsc(read_recording(path)[: 10 * RATE_HZ], 1752)
    generated = decode_dsc(synthesise_audio("ccir493", 13), CENTRE_HZ)
    assert min(len(recorded), len(generated)) >= 28 and generated[:12] == recorded[:12]


def measure_phase_steps(samples, centre_hz):
    baseband = mix_down(samples, centre_hz, 50)
    points = max((baseband[start::384] for start in range(0, 384, 12)), key=lambda x: abs(x).mean())
    return points[1:] * points[:-1].conj()


def decode_varicode(bits):
    characters = {code: character for character, code in alphabets.VARICODE.items()}
    codes = re.split("00+", "".join(map(str, bits)))[1:-1]
    return "".join(characters.get(code, "?") for code in codes)


def decode_psk31(samples, centre_hz):
    steps = measure_phase_steps(samples, centre_hz)
    steps *= np.exp(-0.5j * np.angle(np.sum(steps**2)))
    return decode_varicode((steps.real > 0).astype(int))


def test_psk31_decodes_as_varicode():
    assert f"{MESSAGE} 01 abc" in decode_psk31(synthesise_audio("psk31-message", 16), CENTRE_HZ)
    text = decode_psk31(synthesise_audio("psk31", 22), CENTRE_HZ)
    assert len(text) > 30 and "?" not in text


def test_psk31_recording_decodes_with_the_same_varicode(recordings):
    samples = read_recording(recordings / "psk" / "psk31-1.wav")
    frequencies_hz, density = signal.welch(samples, RATE_HZ, nperseg=6144)
    is_near = abs(frequencies_hz - 2000) < 60
    assert "CQ" in decode_psk31(
        samples, np.average(frequencies_hz[is_near], weights=density[is_near])
    )


def test_qpsk31_satisfies_the_parity_check_of_its_code():
    steps = measure_phase_steps(synthesise_audio("qpsk31", 22), CENTRE_HZ)
    quarters = np.round(np.angle(steps) / (np.pi / 2)).astype(int) % 4
    high, low = np.divmod(np.argsort([2, 0, 3, 1])[quarters], 2)
    # Each output convolved with the other's polynomial gives the same sequence.
    syndrome = np.convolve(high, [1, 0, 0, 1, 1], "valid") + np.convolve(
        low, [1, 1, 1, 0, 1], "valid"
    )
    assert np.mean(syndrome % 2) < 0.03 and np.mean(quarters % 2) > 0.2


def test_dominoex_steps_are_nibbles_plus_two():
    baseband = mix_down(synthesise_audio("dominoex-11", 24), CENTRE_HZ, 600)
    centres = ((np.arange(250) + 0.5) * RATE_HZ * 1024 / 11025).astype(int)
    steps = np.diff(measure_frequency_hz(baseband)[centres]) / (11025 / 1024)
    np.testing.assert_allclose(steps, steps.round(), atol=0.05)
    assert set(steps.round() % 18) == set(range(2, 18))


@pytest.mark.parametrize(
    ("mode", "pattern"),
    [
        ("ft8", "recordings/ft8/*"),
        ("ft4", "catalogue/ft4/*"),
        ("js8", "catalogue/js8/js8call_A_1*"),
        ("js8-slow", "catalogue/js8/js8call_E*"),
        ("jt9", "catalogue/jt9/*"),
        ("jt65a", "catalogue/jt65/*"),
        ("fst4-60", "catalogue/fst4/*"),
        ("wspr", "catalogue/wspr/*"),
    ],
)
def test_sync_pattern_is_found_in_a_recording(recordings, mode, pattern):
    (variant,) = MODES[mode].variants
    samples = read_recording(min(recordings.parent.glob(pattern)))
    elements = parse_pattern(
        variant.preamble[0].pattern, variant.tone_count, tuple(variant.letters.items())
    )
    # Four frames a symbol and two bins a tone. Some recordings start late or end early.
    size = round(RATE_HZ / variant.baud[0][0])
    frames = np.lib.stride_tricks.sliding_window_view(samples, size)[:: size // 4]
    power = abs(np.fft.rfft(frames, 2 * size)[:, : size // 2]) ** 2
    level = np.pad(np.sqrt(power), ((16, 4 * len(elements)), (0, 2 * variant.tone_count)))
    sync = {
        index: element.choices
        for index, element in enumerate(elements)
        if len(element.choices) <= 2 and element.choices != (SILENCE,)
    }

    def find_peak(tones_by_index):
        """The highest sum of the given tones' levels, over start times and frequencies."""
        return sum(
            level[4 * index : 4 * index + 64, 2 * tone : 2 * tone + power.shape[1]]
            for index, tones in tones_by_index.items()
            for tone in tones
        ).max()

    rng = np.random.default_rng(0)
    if len(set(sync.values())) == 1:
        wrong = dict.fromkeys(rng.permutation(len(elements))[: len(sync)], sync[0])
    else:
        wrong = dict(zip(rng.permutation(list(sync)), sync.values(), strict=True))
    assert find_peak(sync) > 1.15 * find_peak(wrong)
