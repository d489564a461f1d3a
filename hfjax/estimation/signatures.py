"""What the estimators should measure for each mode, read from the built-in definitions.

The files are parsed without their schemas, which would import JAX.
"""

import functools
import math
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hfjax.core import ale_format
from hfjax.core.protocol_files import CODE_FAMILY, PROTOCOL_DIRECTORY, merge_variant_keys
from hfjax.core.types import UNKNOWN

type Ranges = tuple[tuple[float, float], ...]

# Multipath ripples continuous-phase tones by less than this, and Olivia's phase jumps by more.
_MAX_STEADY_RIPPLE = 0.05
# Constant phase reversals give 0.5. Only pulses with gaps between them give more.
_MAX_PSK_RIPPLE = 0.55


@dataclass(frozen=True)
class Signature:
    """One part of a mode's transmission. An empty or None field allows any value.

    Attributes:
        kind: A measured modulation, or "chord", "hellschreiber", "raster", "voice", "pulse" or
            "marker" for the families that no one estimator describes.
        bauds: The possible bauds.
        spacings_hz: The possible shifts or tone spacings.
        tone_count: The number of grid positions from the lowest tone to the highest.
        period_s: The period of ARQ bursts.
        width_hz: The greatest width of the main lobes.
        max_ripple: The greatest `Measurements.envelope_ripple`.
        is_auxiliary: Whether this is only a preamble or a reply.
    """

    kind: str
    bauds: Ranges = ()
    spacings_hz: Ranges = ()
    tone_count: int | None = None
    period_s: float | None = None
    width_hz: float = math.inf
    max_ripple: float = math.inf
    is_auxiliary: bool = False


def _parse_ranges(value: Any, scale: float = 1.0) -> Ranges:
    """Return the ranges of a number, `[low, high]` or `{ one_of = [...] }`, times `scale`."""
    options = value["one_of"] if isinstance(value, dict) else [value]
    spans = (option if isinstance(option, list) else (option, option) for option in options)
    return tuple({(scale * low, scale * high) for low, high in spans})


def _compute_width(bauds: Ranges, spacings_hz: Ranges = (), step_count: int = 0) -> float:
    """Return the width of the main lobes of tones that are `step_count` spacings apart."""
    baud, spacing_hz = (max((high for _, high in part), default=0) for part in (bauds, spacings_hz))
    return 2 * baud + step_count * spacing_hz


_CODE_SIGNATURES = {
    "ale2g": Signature(
        "mfsk",
        _parse_ranges(ale_format.BAUD),
        _parse_ranges(ale_format.TONE_SPACING_HZ),
        len(ale_format.TONES_HZ),
    ),
    "cw": Signature("ook"),
}


@functools.cache
def list_protocols() -> tuple[str, ...]:
    """Return the protocols whose definitions state what they look like."""
    names = sorted(path.stem for path in PROTOCOL_DIRECTORY.glob("*.toml"))
    return tuple(name for name in names if name != UNKNOWN)


@functools.cache
def load_signatures(protocol: str) -> dict[str, tuple[Signature, ...]]:
    """Return the signatures of each mode of `protocol`: none if it has no built-in definition."""
    if protocol not in list_protocols():
        return {}
    definition = tomllib.loads((PROTOCOL_DIRECTORY / f"{protocol}.toml").read_text("utf-8"))
    signatures = {
        mode: tuple(
            dict.fromkeys(
                signature
                for variant in merge_variant_keys(definition, mode)
                for signature in _read_variant(keys.get("family", definition["family"]), variant)
            )
        )
        for mode, keys in definition["modes"].items()
    }
    # A mode in Python has no figures, and shares those of the protocol's other modes.
    shared = {signature for options in signatures.values() for signature in options}
    fallback = (_CODE_SIGNATURES[protocol],) if protocol in _CODE_SIGNATURES else tuple(shared)
    return {mode: options or fallback for mode, options in signatures.items()}


def list_class_signatures(protocol: str, class_name: str) -> Collection[Signature]:
    """Return the signatures of a model's class, which is `protocol` itself or one of its modes."""
    modes = load_signatures(protocol)
    if class_name == protocol and class_name not in modes:
        return set[Signature]().union(*modes.values())
    return modes.get(class_name, ())


def _read_variant(family: str, keys: dict[str, Any]) -> Iterator[Signature]:
    bauds = _parse_ranges(keys["baud"]) if "baud" in keys else ()
    if family == "fsk":
        shifts_hz, period_s = _parse_ranges(keys["shift_hz"]), keys.get("period_s") or None
        yield Signature("fsk", bauds, shifts_hz, 2, period_s, _compute_width(bauds, shifts_hz, 1))
    elif family == "mfsk" and "chords" in keys:
        yield Signature("chord")
    elif family == "mfsk":
        spacings_hz = (
            _parse_ranges(keys["spacing_hz"])
            if "spacing_hz" in keys
            else _parse_ranges(keys["baud"], keys.get("spacing_bauds", 1))
        )
        is_steady = keys.get("phase", "continuous") == "continuous"
        yield Signature(
            "mfsk",
            bauds,
            spacings_hz,
            keys["tone_count"],
            width_hz=_compute_width(bauds, spacings_hz, keys["tone_count"]),
            max_ripple=_MAX_STEADY_RIPPLE if is_steady else math.inf,
        )
    elif family in ("psk", "serial_tone"):
        yield Signature("psk", bauds, width_hz=_compute_width(bauds), max_ripple=_MAX_PSK_RIPPLE)
        # A repeated chip sequence ripples the spectrum, and has the data's own symbol rate.
        for segment in keys.get("segments", ()):
            if "chips" in segment:
                data_bauds = _parse_ranges(keys["baud"], 1 / segment["chips"])
                yield Signature("multicarrier", data_bauds, is_auxiliary=True)
    elif family == "multicarrier" and "drift_hz_per_s" in keys:
        yield Signature("pulse")
    elif family == "multicarrier":
        yield _read_group(keys["data"], keys["baud"])
        for group in keys.get("groups", {}).values():
            if group.get("kind", "data") in ("data", "fsk"):
                yield replace(_read_group(group, keys["baud"]), is_auxiliary=True)
    elif family == "marker" and keys["tones"] == [{"hz": 0}]:
        yield Signature("carrier")
    elif family != CODE_FAMILY:
        yield Signature(family)


def _read_group(group: dict[str, Any], baud: float) -> Signature:
    """Return the signature of a multi-carrier variant's group of carriers."""
    offsets_hz = group.get("spacing_hz", 0) * np.arange(group.get("count", 1))
    carriers_hz = np.sort(np.add.outer(group["hz"], offsets_hz).ravel())
    bauds = _parse_ranges(baud / group.get("hold", 1))
    width_hz = _compute_width(bauds) + float(np.ptp(carriers_hz))
    if len(carriers_hz) == 1:
        return Signature("psk", bauds, width_hz=width_hz)
    steps_hz = sorted(set(np.diff(carriers_hz).round(3).tolist()))
    # Carriers with uneven steps lie on a finer grid, and have no one count.
    spacings_hz = steps_hz + np.diff(steps_hz).tolist()
    kind = "mfsk" if group.get("kind") == "fsk" else "multicarrier"
    tone_count = len(carriers_hz) if len(steps_hz) == 1 else None
    return Signature(
        kind, bauds, _parse_ranges({"one_of": spacings_hz}), tone_count, width_hz=width_hz
    )
