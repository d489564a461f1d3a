"""Accuracy grouped by the tags of recordings, such as distance and site."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from hfjax.core.errors import UserError, format_choices
from hfjax.data.stored.csv_table import normalise_column_name
from hfjax.data.stored.dataset import Provenance, StoredDataset
from hfjax.evaluation.records import TagMetrics

_UNTAGGED = "(none)"
# A tag with more values than this gets a table only on request.
_MAX_DEFAULT_VALUES = 50


def _get_provenance(stored: StoredDataset) -> Provenance:
    """Data that was not extracted from recordings has one tag: its label."""
    tags = [{"label": name} for name in stored.task.classes]
    return stored.provenance or Provenance(stored.label, np.arange(len(tags)), tags, ())


def resolve_groupings(stored: StoredDataset, requested: Sequence[str]) -> list[list[str]]:
    """Return the tag names of each table. "site,distance" requests one table of both.

    With nothing requested, each tag of recordings that has few values gets a table. Raises
    `UserError` for a tag that `stored` lacks.
    """
    values: dict[str, set[str]] = {}
    for tags in _get_provenance(stored).tags:
        for name, value in tags.items():
            values.setdefault(name, set()).add(value)
    if not requested:
        names = [name for name in values if name != "file"] if stored.provenance else []
        return [[name] for name in names if len(values[name]) <= _MAX_DEFAULT_VALUES]
    groupings = [[*map(normalise_column_name, text.split(","))] for text in requested]
    for name in (name for names in groupings for name in names if name not in values):
        raise UserError(f"`by`: the data has no tag {name!r}; {format_choices(name, values)}")
    return groupings


def compute_accuracy_by_tag(
    stored: StoredDataset,
    groupings: Sequence[Sequence[str]],
    rows: Int[np.ndarray, " n"],
    is_correct: Bool[np.ndarray, " n"],
    is_protocol_correct: Bool[np.ndarray, " n"] | None = None,
) -> dict[str, dict[str, TagMetrics]]:
    """Return metrics by grouping, then by tag value.

    Args:
        stored: The data set.
        groupings: From `resolve_groupings`.
        rows: The windows of `stored` that were scored.
        is_correct: The outcome for each of `rows`.
        is_protocol_correct: The same by protocol, to report `protocol_accuracy` too.
    """
    provenance = _get_provenance(stored)
    segment = provenance.segment[rows]
    window_counts = np.bincount(segment)
    correct_counts = np.bincount(segment, is_correct)
    protocol_counts = np.bincount(segment, is_protocol_correct)

    def score_group(segments: list[int]) -> TagMetrics:
        window_count = int(window_counts[segments].sum())
        accuracy = float(correct_counts[segments].sum() / window_count)
        metrics = TagMetrics(accuracy=accuracy, windows=window_count)
        if is_protocol_correct is not None:
            metrics["protocol_accuracy"] = float(protocol_counts[segments].sum() / window_count)
        if stored.provenance:
            metrics["recordings"] = len(set(provenance.recording[segments]))
        return metrics

    by_tag = {}
    for names in groupings:
        groups: dict[str, list[int]] = {}
        for index in np.flatnonzero(window_counts).tolist():
            value = ", ".join(provenance.tags[index].get(name, _UNTAGGED) for name in names)
            groups.setdefault(value, []).append(index)
        ordered = sorted(groups, key=_get_natural_key)
        by_tag[", ".join(names)] = {value: score_group(groups[value]) for value in ordered}
    return by_tag


def _get_natural_key(value: str) -> list[float | str]:
    """A sort key that compares numbers by value, so that "2 m" precedes "10 m"."""
    parts = re.split(r"((?:(?<!\w)-)?\d+(?:\.\d+)?)", value.casefold())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
