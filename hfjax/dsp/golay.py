"""The extended Golay code and the Gray code, on integers and on NumPy or JAX arrays of them.

This module imports no JAX, so that receivers can use it.
"""

from typing import Any

_GOLAY_CHECKS = (
    0xAE3, 0xF92, 0xD2B, 0xC76, 0xCD9, 0x66D, 0x337, 0xB78, 0x5BC, 0x2DE, 0xB8D, 0x5C7,
)  # fmt: skip


def decode_gray_tribit(code: Any) -> Any:
    """Return the value, 0 to 7, of each 3-bit Gray `code`."""
    return code ^ (code >> 1) ^ (code >> 2)


def encode_golay(data: Any) -> Any:
    """Return the systematic (24, 12) codeword: the 12 bits of `data`, then 12 check bits."""
    codeword = data << 12
    for row, checks in enumerate(_GOLAY_CHECKS):
        data_bit = (data >> (11 - row)) & 1
        codeword ^= data_bit * checks
    return codeword
