"""Every name, signature and value type that the loop uses, against the real `uhd` module.

The loop runs on the simulation while argument step is mirrored on the real module. Value types are
really built. The device and its streamer never are: their calls are matched to their signatures.
"""

import inspect
import re
from enum import Enum

import numpy as np
import pytest

import hfjax
from hfjax.live.drivers.simulated_uhd import Code, Fault, Mode, SimulatedUhd

uhd = pytest.importorskip("uhd")

_ALIASES = {
    "uhd::stream_args_t": uhd.usrp.StreamArgs,
    "uhd::rx_streamer": uhd.usrp.RXStreamer,
    "typing.SupportsFloat | typing.SupportsIndex": float,
    "typing.SupportsInt | typing.SupportsIndex": int,
    "typing.SupportsFloat": float,
    "typing.SupportsInt": int,
    "numpy.ndarray": np.ndarray,
    "object": object,
    "None": type(None),
} | {kind.__name__: kind for kind in (bool, int, float, str, list)}
_PLAIN = bool, int, float, str, list, type(None), np.ndarray


def resolve_type(name):
    if name.startswith("uhd.libpyuhd."):
        module, kind = name.split(".")[2:]
        return getattr(getattr(uhd.libpyuhd, module), kind)
    return _ALIASES.get(name.partition("[")[0], ())


def is_instance(value, kind):
    return isinstance(value, (int, float) if kind is float else kind)


def find_result_type(method, arguments):
    """Of the overload that takes these arguments, from pybind11's docstring."""
    for listed, result in re.findall(r"\(self: [\w.]+(.*)\) -> (.+)", method.__doc__):
        parameters = [text.partition(": ")[2].partition(" = ") for text in listed.split(", ")[1:]]
        if sum(not default for *_, default in parameters) <= len(arguments) <= len(
            parameters
        ) and all(
            is_instance(value, resolve_type(kind))
            for value, (kind, *_) in zip(arguments, parameters, strict=False)
        ):
            return resolve_type(result)
    raise TypeError(f"{method.__name__} does not take {arguments}")


class MirroredProxy:
    """A simulated object beside the real one, or beside its class if it would need a device."""

    def __init__(self, simulated, real, used):
        vars(self).update(simulated=simulated, real=real, used=used)

    def __getattr__(self, name):
        self.used.add(name)
        return self._wrap_values(getattr(self.simulated, name), getattr(self.real, name))

    def __setattr__(self, name, value):
        for side in self.simulated, self.real:
            setattr(side, name, value)
            assert getattr(side, name) == value

    def __eq__(self, other):
        assert type(self.real) is type(other.real)
        return self.simulated == other.simulated

    def __call__(self, *arguments):
        simulated, real = (
            [
                getattr(argument, side) if isinstance(argument, MirroredProxy) else argument
                for argument in arguments
            ]
            for side in ("simulated", "real")
        )
        result = self.simulated(*simulated)
        if self.real is uhd.usrp.MultiUSRP:
            inspect.signature(self.real.__init__).bind(None, *real)
            return MirroredProxy(result, self.real, self.used)
        if inspect.isclass(self.real) or inspect.ismethod(self.real):
            return self._wrap_values(result, self.real(*real))
        kind = find_result_type(self.real, real)
        if kind is uhd.types.TuneResult:
            return None
        assert is_instance(result, kind) or kind not in _PLAIN
        return result if kind in _PLAIN else MirroredProxy(result, kind, self.used)

    def _wrap_values(self, simulated, real):
        if isinstance(real, _PLAIN):
            assert type(simulated) is type(real)
            return simulated
        assert not isinstance(simulated, Enum) or simulated.name in type(real).__members__
        return MirroredProxy(simulated, real, self.used)


@pytest.mark.parametrize("options", [{"agc": True}, {"antenna": "TX/RX", "gain_db": 30}])
def test_capture_loop_uses_only_real_uhd_api(options, runtime):
    kinds = "overflow", "sequence", "stall"
    faults = [Fault(kind, 10_000 * index, 500) for index, kind in enumerate(kinds, 1)]
    driver = MirroredProxy(SimulatedUhd(faults=faults, speed=None), uhd, used := set())
    listener = hfjax.listen("uhd", runtime, freq_hz=1e8, seconds=0.2, driver=driver, **options)
    assert len(list(listener)) == 4 and listener.status.counts.lost == 1500
    assert used >= {"recv", "to_bool", "get_frac_secs", "out_of_sequence", "stop_cont"}
    assert used >= {"get_fe_rx_freq_range", "get_rx_bandwidth_range", "set_rx_bandwidth"}


def test_simulator_enumerations_match_uhd():
    assert set(Code.__members__) == set(uhd.types.RXMetadataErrorCode.__members__)
    assert set(Mode.__members__) == set(uhd.types.StreamMode.__members__)


def test_mirrored_proxy_rejects_wrong_name_argument_or_value():
    proxy = MirroredProxy(SimulatedUhd(), uhd, set())
    device = proxy.usrp.MultiUSRP("")
    with pytest.raises(AttributeError):
        device.render_scene()
    with pytest.raises(TypeError):
        device.set_rx_gain(30.0, 0.5)
    with pytest.raises(TypeError):
        proxy.types.TuneRequest("7e6")
