"""The mode and SNR of each window index.

Classes follow each other round-robin, and so do the modes within a class, so the windows of one
mode are evenly spaced. Any run of windows therefore has a static bound on the windows of each
`ModeGroup`, which are synthesised together. Choosing modes at random would need a `switch`, which
under `vmap` runs every group for every window.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hfjax.core.arithmetic import ceil_div
from hfjax.core.types import NOISE
from hfjax.data.config import DataConfig
from hfjax.dsp import uint64
from hfjax.waveforms import MODES
from hfjax.waveforms.mode_group import ModeGroup, group_modes


class IndexSequence(NamedTuple):
    """Windows `offset`, `offset + stride`, ... all hold `mode`. None is an empty channel."""

    mode: str | None
    is_hard_negative: bool
    label: int
    offset: int
    stride: int


class Source(NamedTuple):
    """The sequences whose modes are in one group. With no `group`, they are empty channels."""

    group: ModeGroup | None
    sequences: list[IndexSequence]

    def count_max_windows(self, window_count: int, weights: list[int] | None = None) -> int:
        """Return an upper bound on this source's windows in any run of `window_count`.

        With `weights`, each sequence's windows count that many times.
        """
        patterns: dict[int, np.ndarray] = {}
        for sequence, weight in zip(
            self.sequences, weights or [1] * len(self.sequences), strict=True
        ):
            pattern = patterns.setdefault(sequence.stride, np.zeros(sequence.stride, int))
            pattern[sequence.offset] = weight
        total = 0
        for stride, pattern in patterns.items():
            period_count, remainder = divmod(window_count, stride)
            sums = np.cumsum([0, *pattern, *pattern])
            total += (
                period_count * pattern.sum() + (sums[remainder:][:stride] - sums[:stride]).max()
            )
        return int(total)


class BatchLayout(NamedTuple):
    """A run of windows.

    Attributes:
        source_windows: Each source's windows. Padding entries equal the number of windows.
        row: Each window's position in the concatenation of `source_windows`.
        source_index: Each window's index in `list_sources`.
        mode_index: The index of each window's mode in its source's group.
    """

    source_windows: list[Int[Array, " _rows"]]
    row: Int[Array, " count"]
    source_index: Int[Array, " count"]
    mode_index: Int[Array, " count"]
    is_hard_negative: Bool[Array, " count"]
    label: Int[Array, " count"]
    snr_db: Float[Array, " count"]


def _repeat_modes(modes: list[str | None], weights: dict[str, int]) -> list[str | None]:
    repeats = [(k, mode) for mode in modes for k in range(weights.get(str(mode), 1))]
    return [mode for _, mode in sorted(repeats, key=lambda repeat: repeat[0])]


def list_index_sequences(config: DataConfig) -> list[IndexSequence]:
    """Return sequences that partition the window indices, with those of one mode adjacent."""
    is_by_protocol = config.balance == "protocol"
    slots = list(config.group_modes_by("protocol" if is_by_protocol else config.label).items())
    if is_by_protocol:
        protocols = dict(slots)
        mode_weights = {name: n for name, n in config.shares.items() if name not in protocols}
        slots = [
            (name, modes if name == NOISE else _repeat_modes(modes, mode_weights))
            for name, modes in slots
        ]
    labels = {name: label for label, name in enumerate(config.modes_by_class)}
    weights = [config.shares.get(name, 1) for name, _ in slots]
    # A weight above 1 is spread evenly round the cycle.
    cycle = sorted(
        ((repeat + slot / len(slots)) / weight, slot, repeat)
        for slot, weight in enumerate(weights)
        for repeat in range(weight)
    )
    by_mode: dict[tuple[str | None, bool], list[IndexSequence]] = {}
    for offset, (_, slot, repeat) in enumerate(cycle):
        name, modes = slots[slot]
        for cycle_index in range(len(modes)):
            # A protocol's modes alternate within a cycle too, which balances small batches.
            mode_index = cycle_index * weights[slot] + repeat if is_by_protocol else cycle_index
            mode, is_noise = modes[mode_index % len(modes)], name == NOISE
            label = labels[name if is_noise or config.label == "protocol" else str(mode)]
            first, stride = offset + cycle_index * len(cycle), len(modes) * len(cycle)
            sequence = IndexSequence(mode, is_noise, label, first, stride)
            by_mode.setdefault((mode, is_noise), []).append(sequence)
    return [sequence for sequences in by_mode.values() for sequence in sequences]


def list_sources(config: DataConfig) -> list[Source]:
    """Return one source for each traced function that synthesis needs."""
    sequences = list_index_sequences(config)
    sources = [
        Source(group, [sequence for sequence in sequences if sequence.mode in group.mode_names])
        for group in group_modes(sequence.mode for sequence in sequences if sequence.mode)
    ]
    empty = [sequence for sequence in sequences if sequence.mode is None]
    return [*sources, Source(None, empty)] if empty else sources


def _get_snr_offset_db(config: DataConfig, sequence: IndexSequence) -> float:
    if sequence.mode is None or sequence.is_hard_negative:
        return 0.0
    offsets_db = config.snr_offset_db
    return offsets_db.get(sequence.mode, offsets_db.get(MODES[sequence.mode].protocol, 0.0))


def plan_batch(
    config: DataConfig, sources: list[Source], first: uint64.UInt64Pair, count: int
) -> BatchLayout:
    """Lay out windows `first` to `first + count`. `sources` is `list_sources(config)`."""
    sequences = list_index_sequences(config)
    _, is_hard_negative, label, offset, stride = map(np.array, zip(*sequences, strict=True))
    offset, stride = offset.astype(np.int32), stride.astype(np.int32)
    positions = {
        mode: (source_index, mode_index)
        for source_index, source in enumerate(sources)
        for mode_index, mode in enumerate(source.group.mode_names if source.group else [None])
    }
    source_index, mode_index = np.array([positions[sequence.mode] for sequence in sequences]).T

    # A candidate is a window that a sequence may have in the run. The last may lie beyond it.
    candidate_counts = [ceil_div(count, sequence.stride) for sequence in sequences]
    snr_count = len(config.snr_db)
    owner = np.repeat(np.arange(len(sequences)), candidate_counts)
    rank = np.concatenate([np.arange(size) for size in candidate_counts])
    phase = uint64.compute_remainder(first, (stride * snr_count).astype(np.uint32))
    phase = phase.astype(jnp.int32)
    windows = ((offset - phase) % stride)[owner] + rank * stride[owner]
    visit = (phase[owner] + windows) // stride[owner]
    # Golden-ratio hops spread each batch over the whole grid, which batch norm relies on.
    hops = range(round(0.382 * snr_count), 2 * snr_count)
    hop = next(hop for hop in hops if math.gcd(hop, snr_count) == 1)
    snr_index = (visit % snr_count * hop + 2 * owner) % snr_count
    snr_db = jnp.array(config.snr_db, jnp.float32)[snr_index]
    if config.snr_offset_db:
        snr_db += np.float32([_get_snr_offset_db(config, member) for member in sequences])[owner]

    def select_windows(index: int, source: Source) -> Int[Array, " rows"]:
        candidates = jnp.minimum(windows[source_index[owner] == index], count)
        max_count = source.count_max_windows(count)
        return jnp.sort(candidates)[:max_count] if max_count < len(candidates) else candidates

    def invert_indices(indices: Int[Array, " n"]) -> Int[Array, " count"]:
        return jnp.zeros(count, jnp.int32).at[indices].set(np.arange(len(indices)), mode="drop")

    source_windows = [select_windows(*pair) for pair in enumerate(sources)]
    candidate = invert_indices(jnp.asarray(windows))
    columns = (column[owner] for column in (source_index, mode_index, is_hard_negative, label))
    return BatchLayout(
        source_windows,
        invert_indices(jnp.concatenate(source_windows)),
        *(jnp.asarray(column)[candidate] for column in (*columns, snr_db)),
    )
