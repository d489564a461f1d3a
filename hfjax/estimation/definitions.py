"""How well measurements fit the protocol definitions.

A score is a log-likelihood ratio against knowing nothing. Its values are set by judgement, in four
grades: support, what a receiver or an idle pattern can explain, what is unusual, and a veto.
"""

from collections.abc import Iterable

from hfjax.estimation.measurements import Measurements
from hfjax.estimation.signatures import Ranges, Signature, list_class_signatures

MIN_SCORE, MAX_SCORE = -12.0, 2.0
_SUPPORT, _EXPLICABLE, _UNUSUAL, _CONTRADICTION = 1.2, -1.5, -3.5, -9.0

CLOCK_TOLERANCE = 0.012
"""Sound cards' clocks err by up to 0.8%, and the estimators add a little."""
# Transmitters' shifts are set less exactly, and smoothing and filters pull the tones together.
_SHIFT_TOLERANCE, _SPACING_TOLERANCE = 0.15, 0.08
# That pull is shared between the steps of a grid of many tones.
_WIDE_GRID_TOLERANCE, _WIDE_GRID_TONE_COUNT = 0.03, 12
# An idle pattern can use every second or third symbol or tone, or have a line at twice the baud.
_BAUD_HARMONICS, _SPACING_HARMONICS = (1 / 2, 2), (1 / 2, 2, 3, 4)
# This much more envelope ripple than a definition allows is a contradiction.
_RIPPLE_MARGIN = 0.05
# A finer grid than this is more often the harmonics of a repeated frame than a modem's carriers.
_MIN_GRID_HZ = 20.0
_START_STOP_PROTOCOLS = ("rtty", "fsk")

# For each kind of signature, the scores of the other modulations that can be measured for it. Any
# that is not listed is a contradiction.
_CONFUSIONS: dict[str, dict[float, tuple[str, ...]]] = {
    # One tone can idle or fade, and a narrow shift is nearly a linear modulation.
    "fsk": {_EXPLICABLE: ("carrier", "ook"), _UNUSUAL: ("psk", "mfsk", "multicarrier")},
    # In noise or with echoes, the tones seem simultaneous.
    "mfsk": {_EXPLICABLE: ("fsk",), _UNUSUAL: ("carrier", "ook", "multicarrier", "psk")},
    "psk": {_UNUSUAL: ("carrier", "ook", "fsk")},
    # Pilots, and staggered pulses that step through the carriers.
    "multicarrier": {_UNUSUAL: ("carrier", "ook", "psk", "mfsk", "fsk", "sweep")},
    "ook": {_EXPLICABLE: ("carrier", "psk"), _UNUSUAL: ("fsk",)},
    "carrier": {_EXPLICABLE: ("ook",)},
    "chord": {0: ("ook", "mfsk"), _EXPLICABLE: ("carrier",), _UNUSUAL: ("fsk", "multicarrier")},
    "hellschreiber": {0: ("ook", "fsk", "psk"), _EXPLICABLE: ("carrier",)},
    "raster": {
        0: ("carrier", "sweep"),
        _EXPLICABLE: ("ook", "fsk"),
        _UNUSUAL: ("mfsk", "psk", "multicarrier"),
    },
    "voice": {0: ("carrier",), _EXPLICABLE: ("ook",), _UNUSUAL: ("sweep", "multicarrier")},
    "pulse": {
        _SUPPORT: ("sweep",),
        _EXPLICABLE: ("ook", "psk"),
        _UNUSUAL: ("carrier", "multicarrier", "mfsk"),
    },
    "marker": {
        0: ("carrier", "ook"),
        _EXPLICABLE: ("fsk", "multicarrier"),
        _UNUSUAL: ("psk", "mfsk", "sweep"),
    },
}


def score_class(measured: Measurements, protocol: str, class_name: str) -> float:
    """Return a value from `MIN_SCORE` to `MAX_SCORE` to add to a class's log-probability.

    `class_name` is `protocol` or one of its modes. A class with no built-in definition scores 0.
    """
    if measured.modulation is None or not (
        signatures := list_class_signatures(protocol, class_name)
    ):
        return 0.0
    score = max(_score_signature(measured, signature) for signature in signatures)
    if measured.is_start_stop and protocol not in _START_STOP_PROTOCOLS:
        score += _CONTRADICTION
    return min(max(score, MIN_SCORE), MAX_SCORE)


def _score_signature(measured: Measurements, signature: Signature) -> float:
    score = 0.0
    if measured.modulation != signature.kind:
        confusions = () if signature.is_auxiliary else _CONFUSIONS[signature.kind].items()
        score = next(
            (key for key, kinds in confusions if measured.modulation in kinds), _CONTRADICTION
        )
    if measured.baud and measured.modulation != "ook":
        score += _score_value(measured.baud, signature.bauds, CLOCK_TOLERANCE, _BAUD_HARMONICS)
    if {measured.modulation, signature.kind} in ({signature.kind}, {"fsk", "mfsk"}):
        score += _score_tones(measured, signature) + _score_period(measured, signature)
    if measured.envelope_ripple and measured.modulation == signature.kind:
        excess = (measured.envelope_ripple - signature.max_ripple) / _RIPPLE_MARGIN
        score += _CONTRADICTION * min(max(excess, 0), 1)
    if measured.modulation == "multicarrier" and 0 < (measured.tone_spacing_hz or 0) < _MIN_GRID_HZ:
        score = max(score, _EXPLICABLE)
    if measured.baud is None and measured.modulation != "sweep":
        # Without a symbol clock, the modulation itself is less certain.
        score = max(score, _UNUSUAL)
    return min(score, 0.0) if signature.is_auxiliary else score


def _score_value(
    value: float, ranges: Ranges, tolerance: float, harmonics: Iterable[float]
) -> float:
    """Return support within the relative `tolerance` of `ranges`, and a veto at twice that."""
    if not ranges:
        return 0.0

    def score_multiple(factor: float, best_score: float) -> float:
        error = min(max(factor * low / value, value / (factor * high)) for low, high in ranges) - 1
        return best_score + (_CONTRADICTION - best_score) * min(max(error / tolerance - 1, 0), 1)

    if (score := score_multiple(1, _SUPPORT)) >= _UNUSUAL:
        return score
    return max(score, *(score_multiple(factor, _UNUSUAL) for factor in harmonics))


def _score_tones(measured: Measurements, signature: Signature) -> float:
    spacing_hz = measured.shift_hz or measured.tone_spacing_hz
    if spacing_hz is None:
        return 0.0
    if signature.kind == "fsk":
        # Operators choose other shifts than the usual ones.
        return max(
            _score_value(spacing_hz, signature.spacings_hz, _SHIFT_TOLERANCE, (1,)), _UNUSUAL
        )
    is_wide_grid = (signature.tone_count or 0) >= _WIDE_GRID_TONE_COUNT
    tolerance = _WIDE_GRID_TOLERANCE if is_wide_grid else _SPACING_TOLERANCE
    score = _score_value(spacing_hz, signature.spacings_hz, tolerance, _SPACING_HARMONICS)
    if measured.modulation == "fsk":
        score = max(score, _UNUSUAL)
    if measured.tone_count and signature.tone_count:
        # Filters and unused tones lower the count, and pilots and drift raise it a little.
        ratio = measured.tone_count / signature.tone_count
        if measured.tone_count > 1.2 * signature.tone_count + 2:
            score += _CONTRADICTION
        elif abs(ratio - 1) < 0.06:
            score += _SUPPORT
        elif not 0.6 < ratio < 1.2:
            score += _EXPLICABLE
    return score


def _score_period(measured: Measurements, signature: Signature) -> float:
    if signature.period_s and (measured.unbroken_s or 0) > 1.5 * signature.period_s:
        return _CONTRADICTION
    if signature.kind != "fsk" or not (measured.period_s and measured.duty_cycle):
        return 0.0
    if signature.period_s is None:
        return _EXPLICABLE
    periods_s = ((signature.period_s, signature.period_s),)
    return _score_value(measured.period_s, periods_s, 1.5 * CLOCK_TOLERANCE, (1 / 2, 2, 3))
