"""A trained model and its file: NumPy arrays and a JSON header in a zip, with no pickle.

Each array is a float32 `.npy` named by its layer's path, such as `encoder/branches/0/1/weight`. A
taught model, from version 3, also has its replay set: `replay-set/codes` (int8, a row for each
embedding), `replay-set/scale` (each row's factor) and `replay-set/label`.

In the header, `preprocessing` is "unit-power" or "none", and `scores` has the fold, its best epoch
and its validation loss. `recipe` is the training config, and describes the training data too:

- `aligned`: for stored data, whether its windows were the starts of transmissions.
- `seen`: digests of recordings' bytes and decoded samples.
- `seen_ranges`: `[seed, start, stop]` for each range of synthetic windows.
- `seen_windows`: base64 of the smallest window hashes, each SHA-256's first 8 bytes as a
  little-endian integer.
- `added_classes`: the taught names.
"""

import functools
import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact, Shaped

from hfjax.core.base_config import BaseConfig, parse_config
from hfjax.core.errors import UserError
from hfjax.core.files import write_atomically
from hfjax.core.headers import parse_versioned
from hfjax.data.batch import Task
from hfjax.data.label_map import get_protocol
from hfjax.inference.model_card import ModelCard, Preprocessing
from hfjax.inference.runtime import Runtime
from hfjax.models.jax_engine import JaxEngine
from hfjax.models.network import FlatState, Network, get_network
from hfjax.models.registry import AnyNetwork, get_version_1_preprocessing
from hfjax.models.replay_set import ReplaySet

FORMAT, VERSION = "hfjax-model", 3
MAX_BYTES = 1 << 30
ADDED_CLASSES = "added_classes"
"""The key of a recipe that lists the classes that `teach` added."""
_HEADER = "header.json"


class _Header(BaseConfig):
    format: str
    version: int
    task: Task
    preprocessing: Preprocessing
    network: AnyNetwork
    recipe: dict[str, Any]
    scores: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Model:
    """A network with its weights. `recipe` is the config that trained it.

    Only a taught model has `replay_set`, against which the next class is fitted.
    """

    network: Network
    weights: FlatState
    recipe: dict[str, Any]
    scores: dict[str, Any]
    replay_set: ReplaySet | None = None

    @property
    def task(self) -> Task:
        """The format of the model's input, and its classes."""
        return self.network.task

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the output."""
        return self.task.classes

    @property
    def card(self) -> ModelCard:
        """What a runtime or an export says of this model."""
        task, data = self.task, self.recipe.get("data", {})
        return ModelCard(
            classes=task.classes,
            protocols=tuple(map(get_protocol, task.classes)),
            window=task.window,
            rate_hz=task.rate_hz,
            iq=task.iq,
            offset_hz=task.offset_hz,
            aligned=self.recipe.get("aligned", data.get("start") == "aligned"),
            preprocessing=self.network.preprocessing,
            hop_count=self.network.hop_layout[0],
            hop_samples=self.network.hop_layout[1],
        )

    @functools.cached_property
    def runtime(self) -> Runtime:
        """This model on JAX, across all devices."""
        return Runtime(self.card, JaxEngine(self.network, self.weights))

    def log_probabilities(self, samples: Inexact[Array, "b window"]) -> Float[Array, "b classes"]:
        """Return log probabilities as a pure JAX function of `samples`, to compile or export."""
        return jax.nn.log_softmax(self.network.logits(self.weights, samples))

    def probabilities(
        self, samples: ArrayLike | Sequence[Any]
    ) -> Float[np.ndarray, "*windows classes"]:
        """Return each class's probability, in the order of `classes`.

        Args:
            samples: (..., `task.window`) samples at `task.rate_hz`, complex if `task.iq`.

        Raises:
            UserError: If `samples` has another shape or type, or holds NaN or infinity, or if
                the network's output does.
        """
        samples = np.asarray(samples)
        has_window_axis = samples.shape[-1:] == (self.task.window,)
        windows = samples.reshape(-1, self.task.window) if has_window_axis else samples
        probabilities = np.exp(self.runtime.log_probabilities(windows))
        if not np.isfinite(probabilities).all():
            raise UserError("the network gives NaN for these samples; check its weights and input")
        return probabilities.reshape(*samples.shape[:-1], len(self.classes))

    def predict(self, samples: ArrayLike | Sequence[Any]) -> Shaped[np.ndarray, "*windows"]:
        """Return the name of each window's most probable class. See `probabilities`."""
        return np.asarray(np.array(self.classes)[self.probabilities(samples).argmax(-1)])

    def save(self, path: Path) -> None:
        """Write the model file, replacing `path` atomically."""
        header = _Header(
            format=FORMAT,
            version=VERSION,
            task=self.task,
            preprocessing=self.network.preprocessing,
            network=self.network.config,
            recipe=self.recipe,
            scores=self.scores,
        )
        arrays = self.network.to_arrays(self.weights)
        if self.replay_set is not None:
            arrays |= self.replay_set.to_arrays()
        with write_atomically(path) as temporary_path:
            with temporary_path.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
            with zipfile.ZipFile(temporary_path, "a") as archive:
                text = json.dumps(header.model_dump(mode="json"), indent=1)
                archive.writestr(zipfile.ZipInfo(_HEADER), text)


def _make_corruption_error(path: Path, cause: Exception) -> UserError:
    # The repr keeps bytes from the file on one line.
    return UserError(f"{path} is corrupt or is not an hfjax model file ({cause!r:.200})")


def _read_archive(path: Path) -> tuple[bytes, dict[str, np.ndarray]]:
    """Return the header and the arrays. Each member is read to its end, which checks its CRC."""
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            if sum(member.file_size for member in archive.infolist()) <= MAX_BYTES:
                return archive.read(_HEADER), {
                    name.removesuffix(".npy"): np.lib.format.read_array(
                        io.BytesIO(archive.read(name)), allow_pickle=False
                    )
                    for name in archive.namelist()
                    if name.endswith(".npy")
                }
        except Exception as error:  # zipfile's and its decompressors' errors share no base.
            raise _make_corruption_error(path, error) from None
    raise UserError(f"{path} is corrupt, or unpacks to over {MAX_BYTES >> 20} MB, a model's limit")


def read_model(path: Path) -> Model:
    """Read a model file of any version so far.

    Raises:
        UserError: If the file is corrupt, too large or newer than this release, or if its
            network is not registered.
    """
    header_text, arrays = _read_archive(path)
    header = parse_config(_Header, parse_versioned(header_text, path, FORMAT, VERSION))
    preprocessing = header.preprocessing
    if header.version == 1:
        preprocessing = get_version_1_preprocessing(header.network)
    network = get_network(header.network, header.task, preprocessing)
    try:
        weights = network.from_arrays(arrays)
        replay_set = ReplaySet.from_arrays(arrays, len(header.task.classes))
    except (KeyError, ValueError, TypeError) as error:
        raise _make_corruption_error(path, error) from None
    return Model(network, weights, header.recipe, header.scores, replay_set)
