"""3G ALE (MIL-STD-188-141B Appendix C): burst waveforms BW0 to BW5 on 8-PSK.

Payloads are random bits, CRC fields included, so a modem would demodulate a burst and reject it.
Scrambling adds modulo 8, not by XOR as the MSC-GRU paper says. The registered BW2 has 3 packets and
BW3 has 64 bytes; `bw2` and `bw3` make the others.

BW0 to BW4 are symbol-exact to transcriptions of the standard, except that BW3's interleavers for
256 and 512 bytes are a guess. BW5 has the correct lengths, a placeholder preamble and PN, and an
unconfirmed code and interleaver. One recording from sigidwiki, which has no BW5, confirms the burst
lengths, BW0's preamble and PN, BW2's probes and PN, and BW3's PN. It differs in these, which the
`ale3g-field-` modes follow:

- The guard is another sequence, whose last 176 symbols are from BW0's PN.
- BW1's preamble has a period of 288, and its PN one of 64.
- BW3's preamble is its PN, repeated.
- BW4's PN has a period of 256.
- Up to about 80 ms of carrier follows a burst.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Int, PRNGKeyArray

from hfjax.backend.dispatch import block_fusion
from hfjax.core.arithmetic import ceil_div
from hfjax.core.errors import UserError
from hfjax.dsp.codes import (
    encode_convolutional,
    generate_lfsr_states,
    get_walsh_chip,
    pack_bits,
)
from hfjax.dsp.golay import decode_gray_tribit
from hfjax.dsp.modulator import psk
from hfjax.dsp.random import draw_bits
from hfjax.dsp.window import Window
from hfjax.waveforms import ale3g_tables as tables
from hfjax.waveforms.waveform import Waveform, make_fixed_waveform

BAUD = 2400.0
CARRIER_HZ = 1800.0
ROLL_OFF = 0.35
BAND_HZ = (180.0, 3420.0)

_K7_GENERATORS = (0o133, 0o171)
_BW2_GENERATORS = (0o235, 0o275, 0o313, 0o357)
_BW3_INTERLEAVER_SHAPES = {64: (24, 24), 128: (32, 34), 256: (44, 48), 512: (64, 65)}
_CRC_BITS = 32
_FLUSH_BITS = 7
# In symbols, and more than the half-width of the pulse.
_PULSE_MARGIN = 8

Bits = Int[Array, " bits"]
Tribits = Int[Array, " symbols"]


@dataclass(frozen=True, eq=False)
class Burst:
    """A fixed preamble, which includes any guard sequence, then data.

    `payload_bits` includes the CRC field. `encode(payload, count)` returns at least the first
    `count` of the `data_symbols`.
    """

    preamble: Int[np.ndarray, " fixed"]
    payload_bits: int
    data_symbols: int
    encode: Callable[[Bits, int], Tribits]

    @property
    def symbol_count(self) -> int:
        return len(self.preamble) + self.data_symbols

    def draw_payload(self, key: PRNGKeyArray) -> Bits:
        """Draw `payload_bits` uniform bits."""
        return draw_bits(key, self.payload_bits)

    def build_tribits(self, payload: Bits, count: int | None = None) -> Tribits:
        """Return the symbols of the burst that carries `payload`, or only the first `count`."""
        data_count = min(count or self.symbol_count, self.symbol_count) - len(self.preamble)
        # The preamble does not depend on the payload, so under `vmap` it is modulated once.
        if data_count <= 0:
            return jnp.asarray(self.preamble[:count])
        return jnp.concatenate([self.preamble, self.encode(payload, data_count)])[:count]

    def modulate(self, tribits: Tribits, window: Window) -> Complex[Array, " n"]:
        """Return the samples in `window` of the analytic audio signal of `tribits`."""

        def get_tribits(index: Int[Array, " m"]) -> Int[Array, " m"]:
            # One slice of a padded copy is much cheaper than a gather of single symbols.
            padded = jnp.pad(tribits, len(index))
            start = index[0] + len(index)
            return lax.dynamic_slice_in_dim(padded, start, len(index), allow_negative_indices=False)

        return psk(
            get_tribits,
            window,
            order=8,
            baud=BAUD,
            carrier_hz=CARRIER_HZ,
            roll_off=ROLL_OFF,
            length=len(tribits),
        )

    def synthesise_signal(self, key: PRNGKeyArray, window: Window) -> Complex[Array, " n"]:
        """Return the samples in `window` of the burst whose payload `key` draws."""
        symbol_count = None
        if isinstance(window.start, int):
            stop = max(window.start + window.count, 0)
            symbol_count = int(stop * BAUD / window.rate_hz) + _PULSE_MARGIN
        return self.modulate(self.build_tribits(self.draw_payload(key), symbol_count), window)

    @property
    def waveform(self) -> Waveform:
        duration_s = self.symbol_count / BAUD
        return make_fixed_waveform("ale3g", BAND_HZ, self.synthesise_signal, duration_s, baud=BAUD)


def _spread_walsh(
    rows: Int[Array, " words"], chip_count: int, pn: Int[np.ndarray, " period"]
) -> Tribits:
    """Map each value to `chip_count` chips of its Walsh function, and add `pn` modulo 8."""
    chips = get_walsh_chip(block_fusion(rows)[:, None], np.arange(chip_count))
    tribits = 4 * block_fusion(chips).ravel()
    return (tribits + np.resize(pn, len(tribits))) & 7


def _make_walsh_burst(
    preamble: Int[np.ndarray, " n"], generators: tuple[int, ...], row_count: int, column_count: int
) -> Burst:
    def encode_payload(payload: Bits, count: int) -> Tribits:
        coded = encode_convolutional(payload, generators, tail_biting=True)
        interleaved = coded.reshape(row_count, column_count).T
        return _spread_walsh(pack_bits(interleaved.reshape(-1, 4)), 64, tables.BW0_BW1_PN)

    coded_bits = row_count * column_count
    return Burst(
        preamble=np.concatenate([tables.GUARD, preamble]),
        payload_bits=coded_bits // len(generators),
        data_symbols=coded_bits * 16,
        encode=encode_payload,
    )


def generate_bw2_pn(count: int, transmission: int = 0) -> Int[np.ndarray, " {count}"]:
    """Return `count` tribits of BW2's scrambler, after `transmission` forward transmissions."""
    states = generate_lfsr_states(0xAB91 + transmission, 0xC021, 16, count + 1, stride=3)
    return states[1:] & 7


def bw2(packets: int = 3, transmission: int = 0) -> Burst:
    """Return the high-rate data burst.

    Args:
        packets: The number of data packets.
        transmission: The number of forward transmissions before this one.

    Raises:
        UserError: If `packets` is not 3, 6, 12 or 24.
    """
    if packets not in (3, 6, 12, 24):
        raise UserError(f"BW2 carries 3, 6, 12 or 24 packets, not {packets}")
    pn = generate_bw2_pn(64 + 960 * packets, transmission)

    def encode_payload(payload: Bits, count: int) -> Tribits:
        # Each packet ends in zeros, so one pass starts every packet from the zero state.
        flush_bits = jnp.zeros(_FLUSH_BITS, int)
        flushed = jnp.concatenate(
            [bits for packet in jnp.split(payload, packets) for bits in (packet, flush_bits)]
        )
        # A frame is 96 bits in 32 symbols, then 16 probe symbols.
        frame_count = ceil_div(count, 48)
        generator = _BW2_GENERATORS[transmission % 4]
        coded = encode_convolutional(flushed[: 96 * frame_count], [generator])
        gray_codes = pack_bits(jnp.roll(coded.reshape(-1, 32, 3), transmission % 3, axis=-1))
        frames = jnp.pad(block_fusion(decode_gray_tribit(gray_codes)), ((0, 0), (0, 16)))
        return (block_fusion(frames).ravel() + pn[64 : 64 + frames.size]) & 7

    preamble = np.concatenate([tables.GUARD[:240], pn[:64]])
    return Burst(preamble, (1881 + _CRC_BITS) * packets, 960 * packets, encode_payload)


@functools.cache
def build_bw3_interleaver(size_bytes: int) -> Int[np.ndarray, " bits"]:
    """Return the index of the coded bit at each position in a burst of `size_bytes`."""
    row_count, column_count = _BW3_INTERLEAVER_SHAPES[size_bytes]
    index = np.arange(row_count * column_count)
    block = np.zeros((row_count, column_count), np.int32)
    block[(7 * index) % row_count, index // row_count] = index
    # The published increments skip cells of the two large blocks. Using +1 there is a guess.
    wrap_increment = -7 if size_bytes <= 128 else 1
    column = (-7 * index + wrap_increment * (index // row_count)) % column_count
    return block[index % row_count, column]


def bw3(size_bytes: int = 64, transmission: int = 0) -> Burst:
    """Return the low-rate data burst.

    Args:
        size_bytes: The size of the data packet.
        transmission: The number of forward transmissions before this one.

    Raises:
        UserError: If `size_bytes` is not 64, 128, 256 or 512.
    """
    if size_bytes not in _BW3_INTERLEAVER_SHAPES:
        raise UserError(f"BW3 carries 64, 128, 256 or 512 bytes, not {size_bytes}")

    def encode_payload(payload: Bits, count: int) -> Tribits:
        generator = _K7_GENERATORS[transmission % 2]
        coded = encode_convolutional(jnp.pad(payload, (0, _FLUSH_BITS)), [generator]).ravel()
        interleaved = coded[build_bw3_interleaver(size_bytes)]
        return _spread_walsh(pack_bits(interleaved.reshape(-1, 4)), 16, tables.BW3_PN)

    payload_bits = 8 * size_bytes + 25 + _CRC_BITS
    return Burst(tables.BW3_PREAMBLE, payload_bits, 32 * size_bytes + 256, encode_payload)


def _encode_bw4(payload: Bits, count: int) -> Tribits:
    return _spread_walsh(pack_bits(payload)[None], count, tables.BW4_PN)


BURSTS = {
    "ale3g-bw0": _make_walsh_burst(tables.BW0_PREAMBLE, _K7_GENERATORS, 4, 13),
    "ale3g-bw1": _make_walsh_burst(tables.BW1_PREAMBLE, (0o711, 0o663, 0o557), 16, 9),
    "ale3g-bw2": bw2(),
    "ale3g-bw3": bw3(),
    "ale3g-bw4": Burst(tables.GUARD, payload_bits=2, data_symbols=1280, encode=_encode_bw4),
    "ale3g-bw5": _make_walsh_burst(tables.BW5_PREAMBLE, _K7_GENERATORS, 10, 10),
}
