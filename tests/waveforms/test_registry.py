import pytest

import hfjax
from hfjax.waveforms import MODES


def test_register_waveform_replaces_only_a_defined_mode(monkeypatch):
    monkeypatch.setitem(MODES, "qpsk500", MODES["qpsk500"])
    monkeypatch.setattr("hfjax.core.registry.PLUGIN_NAMES", set())
    waveform = hfjax.Waveform("my-modem", (1700, 1900), MODES["tone"].signal)
    hfjax.register_waveform("qpsk500", waveform)
    config = hfjax.load_config({"data": {"modes": ["qpsk500"], "label": "protocol"}})
    assert config.data.task.classes == ("my-modem",)
    for name in "qpsk500", "ale2g":
        with pytest.raises(hfjax.UserError, match="already exists"):
            hfjax.register_waveform(name, waveform)
