"""A model's classes, their protocols, and labels that name either."""

import functools
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from hfjax.core.types import NOISE, UNKNOWN
from hfjax.waveforms import MODES

# Panoradio's published label
_ALIASES = {"morse": "cw"}


def _strip_separators(name: str) -> str:
    return re.sub("[-_ ]", "", name)


@functools.lru_cache(maxsize=1)
def _index_names(mode_count: int) -> dict[str, str]:
    """Known names, keyed without separators. Registering a mode changes `mode_count`, the key."""
    names = {name for mode, waveform in MODES.items() for name in (mode, waveform.protocol)}
    return _ALIASES | {_strip_separators(name): name for name in sorted({*names, NOISE, UNKNOWN})}


def canonicalise_name(name: str) -> str:
    """Return hfjax's name for a mode or protocol in any case and separators, or else `name`."""
    if name in MODES:
        return name
    return _index_names(len(MODES)).get(_strip_separators(name.casefold()), name)


def is_known_name(name: str) -> bool:
    """Whether `name`, in any spelling, is a mode, a protocol, "noise" or "unknown"."""
    return _strip_separators(canonicalise_name(name)) in _index_names(len(MODES))


def get_name_key(name: str) -> str:
    """Return a key that is equal for all spellings of one label."""
    return unicodedata.normalize("NFC", canonicalise_name(name).casefold())


def get_protocol(name: str) -> str:
    """Return a mode's protocol. Any other name, such as "noise", is its own protocol."""
    return MODES[name].protocol if name in MODES else name


class LabelMap:
    """Label k is class k. Each label after the last class means "any mode of this protocol",
    which is all that is known of most recordings."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self.protocols = tuple(dict.fromkeys(map(get_protocol, names)))
        self.label_names = self.names + self.protocols
        class_protocols = [self.protocols.index(get_protocol(name)) for name in names]
        self.protocol: Int[np.ndarray, " labels"] = np.array(
            [*class_protocols, *range(len(self.protocols))], int
        )
        """Each label's protocol."""
        self.modes: Bool[np.ndarray, "protocols classes"] = (
            np.arange(len(self.protocols))[:, None] == self.protocol[: len(names)]
        )
        """The classes that belong to each protocol."""
        self.label_mask: Bool[np.ndarray, "labels classes"] = np.concatenate(
            [np.eye(len(names), dtype=bool), self.modes]
        )
        """The classes that are a correct prediction for each label."""
        # Later entries win: a class over a protocol, and an exact spelling over any other.
        entries = [*enumerate(self.protocols, len(names)), *enumerate(names)]
        self._labels = {get_name_key(name): label for label, name in entries}
        self._labels |= {name: label for label, name in entries}

    def find_label(self, name: str) -> int | None:
        """Return the label of a class or protocol. A mode that is no class gets its protocol's."""
        keys = name, get_name_key(name), get_protocol(canonicalise_name(name))
        return next((self._labels[key] for key in keys if key in self._labels), None)

    def has_protocol_labels(self, label: Int[np.ndarray, " n"]) -> bool:
        """Whether some of `label` name no mode, so that only protocols can be scored."""
        return bool((label >= len(self.names)).any())

    def resolve_classes(self, name: str) -> list[str]:
        """Return the classes to train for the label `name`: none if it needs a new class."""
        label = self.find_label(name)
        if label is None:
            return []
        is_other_mode = label >= len(self.names) and canonicalise_name(name) not in self.protocols
        indices = [] if is_other_mode else np.flatnonzero(self.label_mask[label]).tolist()
        return [self.names[index] for index in indices]


def select_training_classes(
    labels: Sequence[str], synthetic: Sequence[str], inherited: Sequence[str]
) -> LabelMap:
    """Return the classes that training has windows of.

    Args:
        labels: The names in the stored data.
        synthetic: The classes of the synthetic data. They come first, and keep their labels.
        inherited: The classes of the model that training starts from.
    """
    synthetic_map, inherited_map = LabelMap(synthetic), LabelMap(inherited)
    classes = list(synthetic)
    names = [canonicalise_name(label) for label in labels]
    for name in names:
        # If some labels give only the protocol, and no class lists its modes, it is one class.
        new_class = get_protocol(name) if get_protocol(name) in names else name
        existing = synthetic_map.resolve_classes(name) or inherited_map.resolve_classes(name)
        classes += existing or [new_class]
    return LabelMap(list(dict.fromkeys(classes)))


def list_missing_classes(expected: Sequence[str], classes: Sequence[str]) -> tuple[str, ...]:
    """Return those of `expected` that `classes` lacks, by name, by protocol and by every mode."""
    covered = {*classes, *map(get_protocol, classes)}
    return tuple(n for n in expected if n not in covered and get_protocol(n) not in classes)
