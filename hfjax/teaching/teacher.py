"""Teaching a model one class from clips, and scoring the result."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Shaped
from scipy import special

from hfjax.core.progress import ProgressCallback
from hfjax.core.types import NOISE, UNKNOWN
from hfjax.data.label_map import get_protocol
from hfjax.evaluation.records import TeachingReport
from hfjax.evaluation.retention import compute_retention, list_retention_warnings, predict_protocols
from hfjax.inference.runtime import Runtime
from hfjax.models.model_file import ADDED_CLASSES, Model
from hfjax.models.output_layer import (
    OutputLayer,
    compute_embeddings,
    get_output_layer,
    replace_output_layer,
)
from hfjax.models.replay_set import ReplaySet
from hfjax.teaching.augmentation import augment_clip
from hfjax.teaching.clip import Clip
from hfjax.teaching.fitting import fit_output_row

_COPY_COUNT, _NOISE_COUNT, _BATCH_SIZE = 640, 64, 64
_TEST_FRACTION = 1 / 3
_MIN_LISTED_FRACTION, _MIN_COLLISION_FRACTION, _MIN_RECALL = 0.05, 0.2, 0.7


@dataclasses.dataclass(frozen=True)
class Teacher:
    """Adds a class to `model`.

    Attributes:
        model: The model to start from.
        runtime: Serves its embeddings; see `compute_embeddings`.
        replay_set: Embeddings of its classes.
    """

    model: Model
    runtime: Runtime
    replay_set: ReplaySet

    def teach_class(
        self, name: str, clips: Sequence[Clip], report: ProgressCallback = lambda *_: None
    ) -> tuple[Model, TeachingReport]:
        """Return a model that knows `clips` as `name`, and its scores.

        If `name` was taught before, its row is fitted again, to the old and the new examples.
        """
        parent, old_layer = self.model, get_output_layer(self.model)
        classes = tuple(dict.fromkeys([*parent.classes, name]))
        index = classes.index(name)
        copies, noise = self._embed_copies(clips, report)
        new_rows = ReplaySet.from_embeddings(copies, np.full(len(copies), index))
        replay_set = self.replay_set.append_rows(new_rows)
        embeddings, is_added = replay_set.embeddings, replay_set.label == index
        # Appending rows leaves the earlier draws as they were, so no later fit sees these either.
        is_test = np.random.default_rng(0).random(len(embeddings)) < _TEST_FRACTION

        others = OutputLayer(*(array[np.arange(len(array)) != index] for array in old_layer))
        negatives = np.concatenate([embeddings[~is_added & ~is_test], noise])
        row, bias = fit_output_row(others, embeddings[is_added & ~is_test], negatives)
        layer = OutputLayer(
            np.insert(others.weight, index, row, 0), np.insert(others.bias, index, bias)
        )

        before = _predict_protocols(old_layer, parent.classes, embeddings)
        after = _predict_protocols(layer, classes, embeddings)
        expected = np.array([*map(get_protocol, classes)])[replay_set.label]
        is_old, is_new = is_test & ~is_added, is_test & is_added
        retention = compute_retention(
            expected[is_old], before[is_old], after[is_old], [get_protocol(name)]
        )
        recall = float(np.mean(after[is_new] == expected[is_new]))
        # A collision may cost the new class instead of the old one.
        for protocol, fraction in _compute_fractions(after[is_new]).items():
            is_specific = protocol in retention["by_protocol"].keys() - {NOISE, UNKNOWN}
            if is_specific and fraction >= _MIN_COLLISION_FRACTION:
                retention["collisions"][protocol] = get_protocol(name)
        warnings = list_retention_warnings(retention)
        if recall < _MIN_RECALL:
            warnings.append(
                f"Only {recall:.0%} of the copies of {name} are recognised: it is weak in the "
                "clips, or the model cannot tell it from another protocol."
            )
        if unscored := sorted(set(parent.card.protocols) - set(expected)):
            warnings.append(
                f"There are no stored examples of {', '.join(unscored)}, so {name} may take "
                "their signals. Check them on a recording."
            )
        scores = TeachingReport(
            name=name,
            recall=recall,
            predicted_before=_compute_fractions(before[is_new]),
            retention=retention,
            warnings=warnings,
        )
        added = list(dict.fromkeys([*parent.recipe.get(ADDED_CLASSES, ()), name]))
        model = dataclasses.replace(
            replace_output_layer(parent, classes, layer),
            recipe=parent.recipe | {ADDED_CLASSES: added},
            replay_set=replay_set,
        )
        return model, scores

    def _embed_copies(
        self, clips: Sequence[Clip], report: ProgressCallback
    ) -> tuple[Float[np.ndarray, "copies width"], Float[np.ndarray, "noise width"]]:
        """Return embeddings of augmented copies, and of the same channels with no signal.

        Without the second, the class could be learnt from what the augmentation itself adds.
        """
        card, rng = self.model.card, np.random.default_rng(len(self.replay_set.label))
        total_count, parts = _COPY_COUNT + _NOISE_COUNT, []
        for first in range(0, total_count, _BATCH_SIZE):
            windows = [
                augment_clip(clips[index % len(clips)], card, rng, has_signal=index < _COPY_COUNT)
                for index in range(first, min(first + _BATCH_SIZE, total_count))
            ]
            parts.append(compute_embeddings(self.runtime, np.stack(windows)))
            report(first + len(windows), total_count, "")
        embeddings = np.concatenate(parts)
        return embeddings[:_COPY_COUNT], embeddings[_COPY_COUNT:]


def _predict_protocols(
    layer: OutputLayer, classes: Sequence[str], embeddings: Float[np.ndarray, "n width"]
) -> Shaped[np.ndarray, " n"]:
    return predict_protocols(special.softmax(layer.compute_logits(embeddings), axis=1), classes)


def _compute_fractions(names: Shaped[np.ndarray, " n"]) -> dict[str, float]:
    """Return the fraction of `names` that each common one makes up, largest first."""
    counts = Counter(names.tolist()).most_common()
    return {name: n / len(names) for name, n in counts if n >= _MIN_LISTED_FRACTION * len(names)}
