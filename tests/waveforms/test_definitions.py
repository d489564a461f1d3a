"""Definition files, their pattern syntax, and the table of protocols."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hfjax
from hfjax.core.registry import PLUGIN_NAMES
from hfjax.dsp.window import Window
from hfjax.reporting.protocols import format_protocol_tables
from hfjax.waveforms import MODES, PROTOCOLS, list_hf_modes
from hfjax.waveforms.families.patterns import REPLY_FLAG, SILENCE, parse_pattern
from hfjax.waveforms.families.table import build_tables

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLE = re.search(r"```toml\n(.*?)```", (DOCS / "extending.md").read_text(), re.DOTALL)[1]


@pytest.fixture
def register_definition(tmp_path):
    """Register the text of a definition, and restore the registries afterwards."""
    registries = [(registry, registry.copy()) for registry in (MODES, PROTOCOLS, PLUGIN_NAMES)]

    def register(text, name="buoy", encoding="utf-8"):
        (tmp_path / f"{name}.toml").write_text(text, encoding)
        return hfjax.register_protocol(tmp_path / f"{name}.toml")

    yield register
    for registry, contents in registries:
        registry.clear()
        registry.update(contents)


def test_protocols_page_is_current():
    built_in = [row for row in hfjax.list_protocols() if row["protocol"] not in PLUGIN_NAMES]
    for summary in built_in:
        summary["modes"] = [mode for mode in summary["modes"] if mode not in PLUGIN_NAMES]
    page = (DOCS / "protocols.md").read_text(encoding="utf-8")
    assert page.endswith(format_protocol_tables(built_in)), "run scripts/update_protocol_tables"


def test_every_hf_mode_is_in_its_protocols_definition():
    defined = {
        mode: protocol for protocol, definition in PROTOCOLS.items() for mode in definition.modes
    }
    assert len(defined) == sum(len(definition.modes) for definition in PROTOCOLS.values())
    modes = (set(list_hf_modes()) | set(defined)) - PLUGIN_NAMES - {"tone", "psk8"}
    assert {mode: MODES[mode].protocol for mode in modes} == defined


def test_definitions_load_without_importing_their_families():
    code = "import sys, hfjax; hfjax.list_protocols(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=DOCS.parent)
    assert "hfjax.waveforms.spec" in modules.split()
    assert "hfjax.waveforms.families.fsk" not in modules.split()


def test_catalogue_waveform_can_be_copied_with_changes():
    copy = dataclasses.replace(MODES["ft8"], protocol="mine")
    assert (copy.protocol, copy.duration_s, copy.is_tunable) == ("mine", 12.64, True)


def test_documented_example_is_synthesised(register_definition):
    assert register_definition(EXAMPLE, encoding="utf-8-sig") == ["buoy-82", "buoy-fast"]
    assert hfjax.list_protocols()[-1]["modes"] == ["buoy-82", "buoy-fast"]
    audio = hfjax.transmission("buoy-82")
    assert len(audio) == pytest.approx(24 * 8000, abs=100)
    assert abs(np.fft.rfft(audio[:1600])).argmax() * 5 == 1585
    silent_fraction = np.mean(audio == 0)
    assert 0.03 < silent_fraction < 0.17


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"fsk"', '"fsx"', "unknown family 'fsx'; did you mean 'fsk'"),
        ('"fsk"', '"code"', "register_waveform"),
        ('"fsk"', "fsk", "line 2"),
        ("description", "descripton", "did you mean 'description'"),
        (
            "shift_hz = 170",
            "shift = 170",
            "modes.buoy-82: unknown key 'shift'; did you mean 'shift_hz'",
        ),
        ("baud = 81.92", "baud = -1", "modes.buoy-82.baud: write a number from 0.01 to 20000"),
        ("baud = 81.92", 'baud = "fast"', "modes.buoy-82.baud: write a number"),
        ("baud = 81.92", "baud = [50, 75, 100]", "one_of"),
        ("[2, 6]", "[6, 2]", "ascending order"),
        ("[2, 6]", "2.5", "whole numbers"),
        ("[2, 6]", "2, seconds = 1", "repeats or seconds, not both"),
        ("x*56", "2*56", "symbol 2 is out of range: use 0 to 1"),
        ("x*56", "(x*56", r"a closing \) is missing"),
        ("x*56", "{ita3}", "unknown alphabet 'ita3'; did you mean 'ita2'"),
        ("x*56", "(x*999)*999", "limited to 2048 symbols"),
        ("buoy-fast", "rtty", "modes.rtty: the name already exists"),
        ("buoy-fast", "noise", "modes.noise: the name already exists"),
        ("buoy-fast", '"../up"', "lower-case letters"),
        ("variants = [", "variants = [3, ", "write 1 to 256 tables"),
    ],
)
def test_invalid_definition_names_its_cause(register_definition, old, new, message):
    with pytest.raises(hfjax.UserError, match=f"buoy.toml: .*{message}") as error:
        register_definition(EXAMPLE.replace(old, new))
    assert "\n" not in str(error.value) and "buoy-82" not in MODES and "buoy" not in PROTOCOLS


def test_definition_cannot_replace_a_protocol(register_definition):
    with pytest.raises(hfjax.UserError, match="'rtty' already exists; rename the file"):
        register_definition(EXAMPLE, "rtty")


def test_pattern_syntax():
    elements = parse_pattern("10 ~(a [2-3])*2 _ <x:1.5> x@4", 4, (("a", "[0,0,1]"),))
    reply = tuple(range(REPLY_FLAG, REPLY_FLAG + 4))
    expected = [(1,), (0,), *[(3, 3, 2), (1, 0)] * 2, (SILENCE,), reply, (0, 1, 2, 3)]
    assert [element.choices for element in elements] == expected
    assert (elements[-2].length, elements[-1].lag) == (1.5, 4)


@given(st.lists(st.sampled_from([*"01x_()<>~[]{}*:@,- é²", "*3", ":1.5", "@2", "{ita2}", "[0-1]"])))
def test_any_pattern_parses_or_raises_user_error(tokens):
    try:
        elements = parse_pattern("".join(tokens), 2)
    except hfjax.UserError as error:
        assert str(error).startswith("pattern ")
    else:
        values = {value for element in elements for value in element.choices}
        assert values <= {SILENCE, 0, 1, REPLY_FLAG, REPLY_FLAG + 1}


def test_variants_are_drawn_by_weight():
    (table,) = build_tables({mode: MODES[mode] for mode in ("ft8", "dominoex", "psk31")})
    sample_baud = jax.vmap(lambda key: table.sample_parameters(1, key).transmission.baud)
    bauds = jax.jit(sample_baud)(jax.random.split(jax.random.key(0), 6000))
    _, counts = np.unique(bauds, return_counts=True)
    np.testing.assert_allclose(counts / 500, [1, 1, 2, 5, 1, 2], atol=0.25)


def test_samples_do_not_depend_on_the_other_modes_of_a_table():
    (table,) = build_tables({mode: MODES[mode] for mode in ("packet", "jt65a", "navtex")})
    key, window = jax.random.key(1), Window(40_000, 8000, 8000.0)
    in_table = jax.jit(
        lambda key: table.modulate_audio(table.sample_parameters(2, key), key, window)
    )
    alone = jax.jit(lambda key: MODES["navtex"].signal(key, window))
    np.testing.assert_allclose(in_table(key), alone(key), atol=1e-4)


def test_bursts_of_random_length_follow_without_gaps():
    audio = hfjax.transmission("dsc", seconds=30)
    np.testing.assert_allclose(np.mean(audio.reshape(-1, 2000) ** 2, axis=1), 1, atol=0.03)
