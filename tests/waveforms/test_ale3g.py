import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import hadamard

from hfjax import UserError
from hfjax.dsp.window import Window
from hfjax.waveforms import ale3g, ale3g_tables
from hfjax.waveforms.ale3g import BURSTS

KEY = jax.random.key(11)
K7, K9 = (0o133, 0o171), (0o711, 0o663, 0o557)


def format_hex(values):
    return "".join(f"{value:X}" for value in values)


def demodulate_burst(burst):
    """Return the data tribits from a frequency-domain matched filter, and the payload."""
    window = Window(-400, 4 * burst.symbol_count + 800, 9600)
    analytic, payload = jax.jit(
        lambda: (burst.synthesise_signal(KEY, window), burst.draw_payload(KEY))
    )()
    time = (np.arange(window.count) - 400) / 9600
    baseband = np.asarray(analytic).real * np.exp(-2j * np.pi * 1800 * time)
    edge = np.clip((abs(np.fft.fftfreq(len(time), 1 / 4)) - 0.325) / 0.35, 0, 1)
    peaks = np.fft.ifft(np.fft.fft(baseband) * np.cos(np.pi / 2 * edge))[402:-400:4]
    tribits = np.round(np.angle(peaks) * 4 / np.pi).astype(int) % 8
    assert abs(2 * peaks - np.exp(1j * np.pi / 4 * tribits)).max() < 0.03
    assert (tribits[: len(burst.preamble)] == burst.preamble).all()
    return tribits[len(burst.preamble) :], payload.tolist()


def despread(data, pn, chips):
    descrambled = np.cos(np.pi / 4 * (data - np.resize(pn, len(data)))).reshape(-1, chips)
    correlation = descrambled @ np.tile(hadamard(16), chips // 16).T
    np.testing.assert_allclose(correlation.max(1), chips)
    return correlation.argmax(1)


def unpack_bits(values, width):
    return np.array([int(bit) for value in values for bit in f"{value:0{width}b}"])


def decode_convolutional(coded, taps, register=0):
    """With no errors, one output is enough to recover each input bit in turn."""
    bits = []
    for bit in coded:
        register >>= 1
        bits.append(int(bit) ^ (register & taps).bit_count() % 2)
        register |= bits[-1] << (taps.bit_length() - 1)
    return bits, register


@pytest.mark.parametrize(
    ("table", "digest"),
    [
        ("GUARD", "0fb04d1995cf"),
        ("BW0_PREAMBLE", "97fa0356a31b"),
        ("BW1_PREAMBLE", "799b9631d9fb"),
        ("BW0_BW1_PN", "19e03b85e45e"),
        ("BW3_PREAMBLE", "09979442c93b"),
        ("BW3_PN", "cba128672957"),
        ("BW4_PN", "8bcda2553d40"),
    ],
)
def test_table_matches_digest(table, digest):
    assert (
        hashlib.sha256(format_hex(getattr(ale3g_tables, table)).encode())
        .hexdigest()
        .startswith(digest)
    )


def test_burst_lengths_match_standard():
    assert [burst.symbol_count for burst in BURSTS.values()] == [1472, 3136, 3184, 2944, 1536, 2432]
    assert [BURSTS[f"ale3g-bw{n}"].payload_bits for n in (0, 1, 4, 5)] == [26, 48, 2, 50]


def test_burst_symbols_match_test_vectors():
    bw0 = np.asarray(BURSTS["ale3g-bw0"].build_tribits(jnp.array(unpack_bits([0x2345678], 26))))[
        640:
    ]
    assert format_hex(bw0[:32]) == "06037641367451035077476622427607"
    assert format_hex(despread(bw0, ale3g_tables.BW0_BW1_PN, 64)) == "F66400FE9B256"
    bw1 = np.asarray(
        BURSTS["ale3g-bw1"].build_tribits(jnp.array(unpack_bits([0x123456789ABC], 48)))
    )[832:]
    assert (
        format_hex(despread(bw1, ale3g_tables.BW0_BW1_PN, 64))
        == "237CDF720341B7695D0E856206C056611484"
    )
    assert format_hex(ale3g.generate_bw2_pn(16)) == "2652502116235655"
    assert ale3g.build_bw3_interleaver(64)[:6].tolist() == [0, 415, 254, 93, 484, 323]


@pytest.mark.parametrize(("n", "code", "rows"), [(0, K7, 4), (1, K9, 16), (5, K7, 10)])
def test_walsh_bursts_demodulate_to_payload(n, code, rows):
    data, payload = demodulate_burst(BURSTS[f"ale3g-bw{n}"])
    coded = (
        unpack_bits(despread(data, ale3g_tables.BW0_BW1_PN, 64), 4)
        .reshape(-1, rows)
        .T.reshape(-1, len(code))
    )
    decoded = [
        bits
        for state in range(0, 1 << code[0].bit_length(), 2)
        for bits, last in [decode_convolutional(coded[:, 0], code[0], state)]
        if (last >> 1) == (state >> 1)
        and all(
            decode_convolutional(coded[:, k], taps, state)[0] == bits for k, taps in enumerate(code)
        )
    ]
    assert decoded == [payload]


@pytest.mark.parametrize(("packets", "transmission"), [(3, 0), (6, 5)])
def test_bw2_demodulates_to_payload(packets, transmission):
    data, payload = demodulate_burst(ale3g.bw2(packets, transmission))
    frames = (data - ale3g.generate_bw2_pn(64 + len(data), transmission)[64:]).reshape(-1, 48) % 8
    assert not frames[:, 32:].any()
    values = np.argsort([0, 1, 3, 2, 7, 6, 4, 5])[frames[:, :32]].ravel()
    coded = np.roll(unpack_bits(values, 3).reshape(-1, 3), -(transmission % 3), 1).reshape(
        packets, -1
    )
    bits = np.array(
        [decode_convolutional(row, (0o235, 0o275)[transmission % 4])[0] for row in coded]
    )
    assert bits[:, :-7].ravel().tolist() == payload and not bits[:, -7:].any()


@pytest.mark.parametrize(("size", "transmission"), [(64, 0), (128, 1), (256, 0), (512, 1)])
def test_bw3_demodulates_to_payload(size, transmission):
    data, payload = demodulate_burst(ale3g.bw3(size, transmission))
    interleaved = unpack_bits(despread(data, ale3g_tables.BW3_PN, 16), 4)
    coded = interleaved[np.argsort(ale3g.build_bw3_interleaver(size))]
    assert decode_convolutional(coded, K7[transmission])[0] == payload + [0] * 7


def test_bw4_demodulates_to_payload():
    data, payload = demodulate_burst(BURSTS["ale3g-bw4"])
    assert unpack_bits(despread(data, ale3g_tables.BW4_PN, 1280), 2).tolist() == payload


def test_data_bursts_reject_invalid_sizes():
    with pytest.raises(UserError, match="3, 6, 12 or 24"):
        ale3g.bw2(5)
    with pytest.raises(UserError, match="64, 128"):
        ale3g.bw3(100)
