"""What a model was trained on, so that it is never scored on the same windows.

If a model was trained on more than `MAX_WINDOW_HASHES` windows and the sets overlap, only the
windows that are provably new are scored, which are a uniform sample of the new ones. A version-1
model recognises an `.npz`, shards or a public data set only as an entire set, and recordings only
by their bytes.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Bool, UInt64

from hfjax.data.stored.dataset import IndexRange, StoredDataset

MAX_WINDOW_HASHES = 1 << 15
"""A model keeps the smallest this many hashes, which bounds its file's size."""


@dataclass(frozen=True, eq=False)
class SeenData:
    """All the data of a model's run, and of the runs that it started from.

    That includes a run's held-out windows, since they took part in choosing the best fold.
    """

    digests: frozenset[str] = frozenset()
    """Of recordings' bytes and decoded samples, and of entire data sets."""
    ranges: frozenset[IndexRange] = frozenset()
    """Of synthetic windows. An index fixes the payload and the noise, whatever the config."""
    window_hashes: UInt64[np.ndarray, " n"] = field(default_factory=lambda: np.zeros(0, "<u8"))
    """Of other stored windows, in ascending order."""

    @classmethod
    def from_recipe(cls, recipe: Mapping[str, Any]) -> "SeenData":
        """Read a model's recipe."""
        digests = set(recipe.get("seen", ()))
        ranges = {IndexRange(*values) for values in recipe.get("seen_ranges", ())}
        training = recipe.get("training", {})
        if "stored_data" in recipe:
            digests.add(recipe["stored_data"])
        elif "windows" in training and not training.get("endless"):
            ranges.add(IndexRange(recipe.get("seed", 0), 0, training["windows"]))
        hashes = np.frombuffer(base64.b64decode(recipe.get("seen_windows", "")), "<u8")
        return cls(frozenset(digests), frozenset(ranges), hashes)

    @classmethod
    def from_dataset(cls, stored: StoredDataset) -> "SeenData":
        """Describe all of `stored`."""
        if stored.provenance:
            used = (stored.provenance.digests[i] for i in np.unique(stored.provenance.segment))
            return cls(frozenset(digest for pair in used for digest in pair))
        ranges = frozenset([stored.index_range] if stored.index_range else [])
        return cls(ranges=ranges, window_hashes=np.unique(stored.window_hashes)[:MAX_WINDOW_HASHES])

    def __or__(self, other: "SeenData") -> "SeenData":
        hashes = np.union1d(self.window_hashes, other.window_hashes)[:MAX_WINDOW_HASHES]
        return SeenData(self.digests | other.digests, self.ranges | other.ranges, hashes)

    def to_recipe(self) -> dict[str, Any]:
        """Return the keys for a model's recipe, without empty ones."""
        keys = {
            "seen": sorted(self.digests),
            "seen_ranges": [list(index_range) for index_range in sorted(self.ranges)],
            "seen_windows": base64.b64encode(self.window_hashes.astype("<u8").tobytes()).decode(),
        }
        return {key: value for key, value in keys.items() if value}

    def match_range(self, index_range: IndexRange) -> Bool[np.ndarray, " n"]:
        """Return which windows of `index_range` were seen."""
        is_seen = np.zeros(index_range.stop - index_range.start, bool)
        for seed, start, stop in self.ranges:
            if seed == index_range.seed:
                first, end = (max(index - index_range.start, 0) for index in (start, stop))
                is_seen[first:end] = True
        return is_seen

    def match_windows(self, stored: StoredDataset) -> Bool[np.ndarray, " n"]:
        """Return which windows of `stored` were seen, or cannot be shown to be new."""
        if provenance := stored.provenance:
            is_segment_seen = [not self.digests.isdisjoint(pair) for pair in provenance.digests]
            seen_recordings = provenance.recording[is_segment_seen]
            return np.isin(provenance.recording, seen_recordings)[provenance.segment]
        # A version-1 model knows only the fingerprint of its entire data set.
        if self.digests and stored.version_1_fingerprint in self.digests:
            return np.ones(len(stored), bool)
        is_seen = np.zeros(len(stored), bool)
        if stored.index_range:
            is_seen = self.match_range(stored.index_range)
        if len(self.window_hashes):
            is_match = np.isin(stored.window_hashes, self.window_hashes) & ~is_seen
            is_seen |= is_match
            # The sets overlap, and a hash above the last one kept may have been seen too. The
            # windows below it are a uniform sample of the new ones.
            if is_match.any() and len(self.window_hashes) == MAX_WINDOW_HASHES:
                is_seen |= stored.window_hashes > self.window_hashes[-1]
        return is_seen
