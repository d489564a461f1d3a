"""Building an experiment's batch source."""

from hfjax.config.experiment import Experiment
from hfjax.data.stored.dataset import StoredDataset
from hfjax.training.sources import (
    BatchSource,
    DiskSource,
    InMemorySource,
    MixedSource,
    StreamingSource,
)


def build_source(config: Experiment, stored: StoredDataset | None) -> BatchSource:
    """Return the source of training batches. Raises `UserError` if the data cannot be split."""
    if stored and config.training.synthetic_share:
        return MixedSource(stored, config.data, config.training, config.seed)
    if stored:
        return DiskSource(stored, config.training, config.seed)
    if config.training.endless:
        return StreamingSource(config.data, config.training, config.seed)
    return InMemorySource(config.data, config.training, config.seed)
