"""Timing the real capture loop against a simulated radio that runs in real time."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
from jaxtyping import Float

from hfjax.core.types import NOISE
from hfjax.inference.recogniser import Classifier
from hfjax.live.drivers.simulated_uhd import SimulatedUhd
from hfjax.live.drivers.usrp import DEFAULT_RATE_HZ, open_usrp
from hfjax.live.listener import Listener
from hfjax.live.source import BLOCK_S, Counts


@dataclass(frozen=True)
class LoopLatency:
    """Each latency runs from `recv` returning a window's last block to the decision. That block
    is the one that holds the sample `filter_delay_s` after the window's end."""

    latencies_s: Float[np.ndarray, " decisions"]
    rate_hz: float
    window_s: float
    block_s: float
    filter_delay_s: float
    counts: Counts


def measure_loop_latency(
    runtime: Classifier, seconds: float = 10.0, rate_hz: float = DEFAULT_RATE_HZ
) -> LoopLatency:
    """Listen for `seconds`, and at least two windows. There is a decision every hop."""
    card = runtime.card
    # The predictions are discarded, so even a model that `listen` rejects can be timed_runtime.
    protocols = card.protocols if NOISE in card.protocols else (NOISE, *card.protocols[1:])
    timed_runtime = SimpleNamespace(
        card=replace(card, aligned=False, protocols=protocols),
        log_probabilities=runtime.log_probabilities,
    )
    window_s, latencies = card.window / card.rate_hz, list[float]()
    source = open_usrp(freq_hz=7.1e6, upconverter_hz=125e6, rate_hz=rate_hz, driver=SimulatedUhd())
    with Listener(source, timed_runtime, seconds=max(seconds, 2 * window_s + 0.1)) as listener:
        listener.on_decision = latencies.append
        for _ in listener:
            pass
    return LoopLatency(
        np.array(latencies),
        source.sampling.rate_hz,
        window_s,
        BLOCK_S,
        listener.delay_s,
        listener.status.counts,
    )
