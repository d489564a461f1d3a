"""The fit of measurements to protocol definitions."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from hfjax.estimation.definitions import score_class
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.signatures import list_protocols, load_signatures

# Below any explicable or unusual score, so only a contradiction reaches it.
VETO_SCORE = -6.0
NAVTEX = Measurements(modulation="fsk", baud=100.0, shift_hz=170.0, tone_count=2, unbroken_s=9.0)
SITOR_A = replace(NAVTEX, period_s=0.45, duty_cycle=0.5, unbroken_s=0.2)
ALE = Measurements(modulation="mfsk", baud=125.0, tone_count=8, tone_spacing_hz=250.0)
FT8 = Measurements(modulation="mfsk", baud=6.25, tone_count=8, tone_spacing_hz=6.25)
OFDM = Measurements(modulation="multicarrier", baud=44.44, tone_count=39, tone_spacing_hz=56.25)


def score_protocol(measured, protocol):
    return max(score_class(measured, protocol, mode) for mode in load_signatures(protocol))


@pytest.mark.parametrize(
    ("measured", "supported", "vetoed"),
    [
        (NAVTEX, ["navtex", "dsc", "fsk"], ["sitor-a", "packet", "ft8", "voice", "carrier"]),
        (SITOR_A, ["sitor-a"], ["gtor", "dup-arq", "si-arq"]),
        (ALE, ["ale2g"], ["ale400", "ale3g", "cw"]),
        (FT8, ["ft8", "js8"], ["q65", "wspr", "fst4"]),
        (OFDM, ["mil110-39tone", "stanag4197"], ["cis45", "stanag4285", "clover2000"]),
        (Measurements(modulation="psk", baud=2400.0), ["stanag4285", "ale3g"], ["hfdl", "drm"]),
        (Measurements(modulation="sweep"), ["othr", "codar"], ["rtty", "mil110a"]),
    ],
)
def test_measurements_support_and_veto_protocols(measured, supported, vetoed):
    assert [name for name in supported if score_protocol(measured, name) <= 0] == []
    assert [name for name in vetoed if score_protocol(measured, name) > VETO_SCORE] == []


@pytest.mark.parametrize("factor", [0.992, 1.008])
def test_sound_card_clock_error_costs_nothing(factor):
    scaled = replace(OFDM, baud=OFDM.baud * factor, tone_spacing_hz=OFDM.tone_spacing_hz * factor)
    assert score_protocol(scaled, "mil110-39tone") == score_protocol(OFDM, "mil110-39tone")


def test_half_baud_of_idle_pattern_is_not_vetoed():
    assert VETO_SCORE < score_protocol(replace(NAVTEX, baud=50.0), "navtex") < 0


@pytest.mark.parametrize(
    ("protocol", "class_name", "expected_sign"),
    [
        ("noise", "noise", 0),
        ("unknown", "unknown-fsk", 0),
        ("my-modem", "my-modem", 0),
        ("js8", "js8", 1),
        ("js8", "js8-fast", -1),
        ("ale3g", "ale3g-bw0", -1),
        ("ale3g", "ale3g", -1),
    ],
)
def test_score_is_neutral_without_definition_or_measurement(protocol, class_name, expected_sign):
    assert np.sign(score_class(FT8, protocol, class_name)) == expected_sign
    assert score_class(Measurements(period_s=1.0, bandwidth_hz=100.0), protocol, class_name) == 0


def test_envelope_ripple_contradicts_continuous_phase():
    steady = Measurements(modulation="mfsk", baud=31.25, tone_count=8, envelope_ripple=0.01)
    rippled = replace(steady, envelope_ripple=0.12)
    assert score_protocol(rippled, "mfsk") <= VETO_SCORE < 0 < score_protocol(steady, "mfsk")
    assert score_protocol(rippled, "olivia") > 0


def test_grid_of_frame_harmonics_is_not_vetoed():
    harmonics = Measurements(modulation="multicarrier", baud=12.5, tone_spacing_hz=13.1)
    assert VETO_SCORE < score_protocol(harmonics, "freedv") < 0


def test_every_defined_mode_has_scorable_signature():
    for protocol in list_protocols():
        assert all(load_signatures(protocol).values()), protocol
        assert score_protocol(Measurements(modulation="carrier"), protocol) > VETO_SCORE, protocol


def test_estimation_imports_no_jax():
    program = (
        "import sys, hfjax.estimation.ale_decoder, hfjax.estimation.analysis,"
        "hfjax.estimation.definitions;"
        "sys.exit(bool({'jax', 'scipy.signal'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
