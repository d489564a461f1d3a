"""The bandwidths that the built-in definitions give each protocol."""

import functools
import math

from hfjax.core.types import NOISE, UNKNOWN
from hfjax.estimation.signatures import Signature, load_signatures

# The families that have no symbol rate and tone grid.
_FAMILY_WIDTHS_HZ = {
    "carrier": 0.0,
    "ook": 100.0,
    "chord": 400.0,
    "hellschreiber": 400.0,
    "raster": 1000.0,
    "voice": 1700.0,
    "pulse": 7000.0,
}


@functools.cache
def get_width_range_hz(protocol: str) -> tuple[float, float]:
    """Return the bandwidths of the narrowest and the widest mode of `protocol`.

    They are 0 and infinity if no definition gives them, as for a user's or a taught protocol.
    """
    if protocol in (NOISE, UNKNOWN):
        return 0.0, 0.0
    widths_hz = [
        width_hz
        for signatures in load_signatures(protocol).values()
        for signature in signatures
        if not signature.is_auxiliary and (width_hz := _estimate_width_hz(signature)) is not None
    ]
    return min(widths_hz, default=0.0), max(widths_hz, default=math.inf)


def _estimate_width_hz(signature: Signature) -> float | None:
    if not signature.bauds or (signature.spacings_hz and not signature.tone_count):
        return _FAMILY_WIDTHS_HZ.get(signature.kind)
    spacing_hz, _ = min(signature.spacings_hz, default=(0, 0))
    return min(signature.bauds)[0] + spacing_hz * ((signature.tone_count or 1) - 1)
