"""How much of what a model knew it still knows after teaching or fine-tuning."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Float, Shaped

from hfjax.data.label_map import LabelMap
from hfjax.evaluation.records import ProtocolRetention, Retention

# An old protocol collides with a new one that takes this fraction, and count, of its windows.
_MIN_COLLISION_FRACTION, _MIN_COLLISION_COUNT = 0.1, 3
_MAX_ACCURACY_DROP = 0.01
_SIGNIFICANT_DEVIATIONS = 2


def predict_protocols(
    probabilities: Float[np.ndarray, "n classes"], classes: Sequence[str]
) -> Shaped[np.ndarray, " n"]:
    """Return the name of the protocol whose classes have the most probability, for each row."""
    label_map = LabelMap(classes)
    return np.array(label_map.protocols)[(probabilities @ label_map.modes.T).argmax(1)]


def compute_retention(
    expected: Shaped[np.ndarray, " n"],
    before: Shaped[np.ndarray, " n"],
    after: Shaped[np.ndarray, " n"],
    new_protocols: Collection[str],
) -> Retention:
    """Compare two models' predictions of the same windows of the old protocols.

    Args:
        expected: The name of each window's protocol.
        before: The parent model's predictions, as names.
        after: The new model's.
        new_protocols: The protocols that only the new model has.
    """
    by_protocol, collisions = {}, {}
    for protocol in dict.fromkeys(expected.tolist()):
        old, new = before[expected == protocol], after[expected == protocol]
        losses = Counter(new[(old == protocol) & (new != protocol)].tolist())
        by_protocol[protocol] = ProtocolRetention(
            windows=len(old),
            accuracy_before=float(np.mean(old == protocol)),
            accuracy_after=float(np.mean(new == protocol)),
            lost_to=max(losses, key=losses.__getitem__, default=None),
        )
        min_count = max(_MIN_COLLISION_FRACTION * len(old), _MIN_COLLISION_COUNT)
        if names := [name for name in new_protocols if losses[name] >= min_count]:
            collisions[protocol] = max(names, key=losses.__getitem__)
    was_correct, is_correct = before == expected, after == expected
    return Retention(
        windows=len(expected),
        accuracy_before=float(was_correct.mean()),
        accuracy_after=float(is_correct.mean()),
        changed_windows=int(np.sum(was_correct != is_correct)),
        by_protocol=by_protocol,
        collisions=collisions,
    )


def list_retention_warnings(retention: Retention) -> list[str]:
    """Return a warning for each collision, and for a significant fall in overall accuracy."""
    warnings = []
    for protocol, new_protocol in retention["collisions"].items():
        scores = retention["by_protocol"][protocol]
        warnings.append(
            f"{new_protocol} collides with {protocol}, whose accuracy went from "
            f"{scores['accuracy_before']:.0%} to {scores['accuracy_after']:.0%}."
        )
    before, after = retention["accuracy_before"], retention["accuracy_after"]
    # McNemar's test: only the windows on which the models differ carry evidence.
    standard_error = retention["changed_windows"] ** 0.5 / retention["windows"]
    if before - after > max(_MAX_ACCURACY_DROP, _SIGNIFICANT_DEVIATIONS * standard_error):
        warnings.append(f"The old protocols' accuracy fell from {before:.1%} to {after:.1%}.")
    return warnings
