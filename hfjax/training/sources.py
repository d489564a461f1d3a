"""The host side of each fold's data: unbounded synthesis, a table on the device, or disk."""

import functools
import itertools
from typing import Any

import numpy as np
from jaxtyping import Int

from hfjax.backend.memory import get_device_memory_bytes
from hfjax.core.errors import UserError
from hfjax.data.batch import Batch, Task
from hfjax.data.config import DataConfig
from hfjax.data.stored.dataset import StoredDataset
from hfjax.data.synthetic.generator import FIRST_FOLD_STREAM, Synthesiser, make_stream_id
from hfjax.dsp import uint64
from hfjax.training.config import TrainingConfig
from hfjax.training.readers import (
    SynthesisReader,
    WindowReader,
    read_table_rows,
    read_uploaded_rows,
)
from hfjax.training.splits import SPLITS, Split, Splits, count_steps_per_epoch

# Synthesis briefly holds a second copy of the table, and training needs the remainder.
_TABLE_MEMORY_FRACTION = 1 / 3


class BatchSource:
    """Each fold's three splits, as sequences of windows. Every epoch continues the training one."""

    task: Task
    batch_size: int
    steps_per_epoch: int
    input_bytes_per_window: int = 0
    """What the host uploads for each window."""

    @property
    def device_arrays(self) -> Any:
        """Arrays that stay on every device for the run."""
        return ()

    @property
    def training_parts(self) -> tuple["BatchSource", ...]:
        """The sources that each contribute their `batch_size` windows to a training batch."""
        return (self,)

    def get_reader(self, split: Split) -> WindowReader:
        """Return the function that turns `get_inputs` into windows on the device."""
        raise NotImplementedError

    def get_inputs(self, fold: int, split: Split, first: int, count: int) -> Any:
        """Return the reader's inputs for `count` windows from index `first`. Windows beyond the
        end of the split or epoch are padding."""
        raise NotImplementedError

    def count_windows(self, fold: int, split: Split) -> int:
        """Return the length of the validation or test split."""
        raise NotImplementedError


class StreamingSource(BatchSource):
    """Every fold and split has a separate stream, and no training window is seen twice."""

    def __init__(self, data: DataConfig, config: TrainingConfig, seed: int) -> None:
        self.task = data.task
        self.batch_size = config.batch_size
        self.steps_per_epoch = config.steps_per_epoch
        self._config, self._seed = config, seed

        def filter_snrs(snr_db: tuple[float, ...]) -> DataConfig:
            allowed = itertools.compress(snr_db, config.get_snr_mask(np.array(snr_db)))
            return data.model_copy(update={"snr_db": tuple(allowed)})

        self._data = {
            "train": filter_snrs(config.snr_db or data.snr_db),
            "validation": filter_snrs(data.snr_db),
            "test": data,
        }

    def get_reader(self, split: Split) -> WindowReader:
        return SynthesisReader(self._data[split])

    def get_inputs(self, fold: int, split: Split, first: int, count: int) -> Any:
        stream = FIRST_FOLD_STREAM + len(SPLITS) * fold + SPLITS.index(split)
        return make_stream_id(self._seed, stream), uint64.split_integer(first)

    def count_windows(self, fold: int, split: Split) -> int:
        return self._config.test_windows if split == "test" else self._config.validation_windows


class InMemorySource(BatchSource):
    """A fixed data set that stays on the devices. The host sends only row indices."""

    input_bytes_per_window = 4

    def __init__(self, data: DataConfig, config: TrainingConfig, seed: int) -> None:
        max_bytes = int(_TABLE_MEMORY_FRACTION * get_device_memory_bytes())
        max_windows = max_bytes // data.task.window_bytes
        if config.windows > max_windows:
            raise UserError(
                f"training.windows: at most {max_windows} such windows fit in this device's "
                "memory; set training.endless = true, or generate a directory and train on it "
                "with `data`"
            )
        self.task = data.task
        self.batch_size = config.batch_size
        self._data, self._config, self._seed = data, config, seed
        self._get_epoch_order = functools.lru_cache(config.folds)(self._shuffle_rows)
        # Only a filter needs the windows synthesised before they can be counted.
        if config.filters_snr:
            self.steps_per_epoch = self.splits.count_steps_per_epoch()
        else:
            self.steps_per_epoch = count_steps_per_epoch(config.windows, config)

    @functools.cached_property
    def device_arrays(self) -> Batch:
        """The windows that `generate` writes for the same seed."""
        synthesise = Synthesiser(self._data).on_one_device
        first_index = uint64.split_integer(0)
        table = synthesise(make_stream_id(self._seed), first_index, self._config.windows)
        return table._replace(drawn={})

    @functools.cached_property
    def splits(self) -> Splits:
        table = self.device_arrays
        return Splits(np.asarray(table.label), np.asarray(table.snr_db), self._config, self._seed)

    def _shuffle_rows(self, fold: int, epoch: int) -> Int[np.ndarray, " rows"]:
        rng = np.random.RandomState([self._seed, fold, epoch])
        return rng.permutation(self.splits.get_indices(fold, "train"))

    def get_reader(self, split: Split) -> WindowReader:
        return read_table_rows

    def get_inputs(self, fold: int, split: Split, first: int, count: int) -> Any:
        if split == "train":
            epoch, first = divmod(first, self.steps_per_epoch * self.batch_size)
            rows = self._get_epoch_order(fold, epoch)
        else:
            rows = self.splits.get_indices(fold, split)
        return rows.take(first + np.arange(count), mode="wrap").astype(np.int32)

    def count_windows(self, fold: int, split: Split) -> int:
        return len(self.splits.get_indices(fold, split))


class DiskSource(BatchSource):
    """Stored windows. Their order is a function of the step, so resuming needs no iterator."""

    def __init__(self, data: StoredDataset, config: TrainingConfig, seed: int) -> None:
        self.task = data.task
        self.batch_size = config.batch_size
        self.input_bytes_per_window = data.task.window_bytes
        self.splits = Splits(data.label, data.snr_db, config, seed, data.recording)
        self.steps_per_epoch = self.splits.count_steps_per_epoch()
        self._data, self._seed = data, seed

    def _shuffle_rows(self, fold: int, first: int, count: int) -> Int[np.ndarray, " rows"]:
        import grain

        epoch_length = self.steps_per_epoch * self.batch_size
        epoch, first = divmod(first, epoch_length)
        seed = int(np.random.SeedSequence([self._seed, fold, epoch]).generate_state(1)[0])
        shuffled = grain.MapDataset.source(self.splits.get_indices(fold, "train")).shuffle(seed)
        return np.array([shuffled[i] for i in range(first, min(first + count, epoch_length))])

    def get_reader(self, split: Split) -> WindowReader:
        return read_uploaded_rows

    def get_inputs(self, fold: int, split: Split, first: int, count: int) -> Any:
        if split == "train":
            rows = self._shuffle_rows(fold, first, count)
        else:
            rows = self.splits.get_indices(fold, split).take(first + np.arange(count), mode="clip")
        return self._data.read(np.resize(rows, count))._replace(drawn={})

    def count_windows(self, fold: int, split: Split) -> int:
        return len(self.splits.get_indices(fold, split))


class MixedSource(DiskSource):
    """Stored windows, with synthetic ones in every training batch."""

    def __init__(
        self, stored: StoredDataset, data: DataConfig, config: TrainingConfig, seed: int
    ) -> None:
        total = config.batch_size
        synthetic_count = min(max(round(config.synthetic_share * total), 1), total - 1)
        stored_config = config.model_copy(update={"batch_size": total - synthetic_count})
        super().__init__(stored, stored_config, seed)
        synthetic_config = config.model_copy(update={"batch_size": synthetic_count})
        self._synthetic = StreamingSource(data, synthetic_config, seed)

    @property
    def training_parts(self) -> tuple[BatchSource, ...]:
        return self, self._synthetic
