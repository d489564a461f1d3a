"""A served model's latency on this machine."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from hfjax.core.errors import UserError
from hfjax.inference.recogniser import check_streamable
from hfjax.inference.runtime import Runtime
from hfjax.live.drivers.usrp import DEFAULT_RATE_HZ
from hfjax.live.event_latency import SNR_DB, measure_event_latency
from hfjax.live.latency import measure_loop_latency
from hfjax.workflows.classify import DEFAULT_MODEL
from hfjax.workflows.serve import serve

_BATCH_SIZE = 256


def _summarise_latencies(latencies_s: Float[np.ndarray, " calls"]) -> dict[str, float]:
    p50, p99, maximum = 1e3 * np.percentile(latencies_s, [50, 99, 100])
    return {"p50_ms": p50, "p99_ms": p99, "max_ms": maximum, "count": len(latencies_s)}


def _time_calls(runtime: Runtime, batch_size: int, seconds: float) -> Float[np.ndarray, " calls"]:
    windows = runtime.card.generate_noise(batch_size)
    runtime.log_probabilities(windows)
    times = [time.perf_counter()]
    while times[-1] - times[0] < seconds:
        runtime.log_probabilities(windows)
        times.append(time.perf_counter())
    return np.diff(times)


def _summarise_events(runtime: Runtime, seconds: float, rate_hz: float) -> dict[str, float] | None:
    try:
        check_streamable(runtime.card)
    except UserError:
        return None
    result = measure_event_latency(runtime, seconds, rate_hz)
    summary = _summarise_latencies(result.latencies_s) if len(result.latencies_s) else {"count": 0}
    counts = {name: result.counts[name] for name in ("dropped", "thinned")}
    return summary | counts | {"missed": result.missed_count, "snr_db": SNR_DB}


def network_latency(runtime: Runtime, seconds: float) -> dict[str, float]:
    """Return percentiles of the time of one window a call, called back to back for `seconds`."""
    return _summarise_latencies(_time_calls(runtime, 1, seconds))


def bench_latency(
    model: str | Path = DEFAULT_MODEL, *, rate_hz: float = DEFAULT_RATE_HZ, seconds: float = 10.0
) -> dict[str, Any]:
    """Time the network alone, in batches, and in `listen` and its scan on a simulated radio.

    Args:
        model: A shipped model's name, a model file or a run.
        rate_hz: The simulated radio's sample rate.
        seconds: How long each of the two listens, up to an hour.

    Returns:
        Percentiles in milliseconds under "network", "loop" and "event", the batch throughput in
        windows a second, and the loop's settings. "event" is from a signal's start to its start
        event, and is None for a model that cannot scan.

    Raises:
        UserError: An argument is out of range, or the model cannot be loaded.
    """
    if not 0 < seconds <= 3600:
        raise UserError(f"`seconds` must be above 0 and at maximum 3600, not {seconds}")
    runtime, network_s = serve(model), min(seconds, 1.0)
    loop = measure_loop_latency(runtime, seconds, rate_hz)
    return {
        "model": str(model),
        "engine": runtime.engine,
        "network": network_latency(runtime, network_s),
        "loop": _summarise_latencies(loop.latencies_s),
        "event": _summarise_events(runtime, seconds, rate_hz),
        "windows_per_s": _BATCH_SIZE / _time_calls(runtime, _BATCH_SIZE, network_s).mean(),
        "rate_hz": loop.rate_hz,
        "window_ms": 1e3 * loop.window_s,
        "block_ms": 1e3 * loop.block_s,
        "filter_delay_ms": 1e3 * loop.filter_delay_s,
        "dropped": loop.counts.dropped,
    }
