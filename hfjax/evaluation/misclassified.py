"""A few misclassified windows of a run, kept for its report."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Inexact

from hfjax.core.files import write_atomically

MAX_EXAMPLES = 12


class Misclassification(NamedTuple):
    """A window, the names of its label and its prediction, and that prediction's probability."""

    samples: Inexact[np.ndarray, " window"]
    expected: str
    predicted: str
    confidence: float
    snr_db: float


def select_examples(candidates: list[Misclassification]) -> list[Misclassification]:
    """Return the most confident of `candidates`, with at most one for each pair of classes."""
    by_pair: dict[tuple[str, str], Misclassification] = {}
    for example in sorted(candidates, key=lambda example: -example.confidence):
        by_pair.setdefault((example.expected, example.predicted), example)
    return list(by_pair.values())[:MAX_EXAMPLES]


def write_examples(path: Path, examples: list[Misclassification]) -> None:
    """Write an `.npz` with an array for each field."""
    fields = Misclassification._fields
    arrays = {name: np.array([getattr(item, name) for item in examples]) for name in fields}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_examples(path: Path) -> list[Misclassification]:
    """Invert `write_examples`. A run may predate the file, so a missing or corrupt one is empty."""
    try:
        with np.load(path) as arrays:
            columns = [arrays[name] for name in Misclassification._fields]
        return [Misclassification(*row) for row in zip(*columns, strict=True)]
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        return []
