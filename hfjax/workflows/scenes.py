"""Synthetic wideband scenes, for a user's own code and as annotated SigMF."""

import hashlib
import operator
import re
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Integer

from hfjax.backend.configure import configure_jax
from hfjax.backend.dispatch import FAST_COMPILE_OPTIONS
from hfjax.backend.jit_cache import cache_compiled
from hfjax.backend.mesh import jit_with_options
from hfjax.config.loader import Preset, load_scene_config
from hfjax.config.overrides import Overrides
from hfjax.config.unused_keys import check_override_sections
from hfjax.core.errors import UserError
from hfjax.core.progress import ProgressCallback
from hfjax.core.types import Sampling, SignalRecord
from hfjax.data.synthetic.generator import MAIN_STREAM, StreamId, derive_window_keys, make_stream_id
from hfjax.data.synthetic.wideband_config import SceneConfig
from hfjax.data.synthetic.wideband_scene import (
    WidebandScene,
    list_records,
    synthesise_wideband_scene,
)
from hfjax.dsp import uint64
from hfjax.inference.annotations import create_signal_annotation
from hfjax.recordings import sigmf_files, writer

MAX_SCENE_COUNT = 10**6
_SCENE_FILE = re.compile(r"scene-\d{6}\.sigmf-(meta|data)")


class SceneDataset:
    """A sequence of wideband scenes. Scene i depends only on the config and the seed.

    Unless `is_optimised`, compiling takes a third less time and each scene twice as much.
    """

    def __init__(
        self, config: SceneConfig, seed: int, stream: int = MAIN_STREAM, is_optimised: bool = True
    ) -> None:
        configure_jax()
        self.config, self.seed = config, seed
        self._stream_id = make_stream_id(seed, stream)
        self._is_optimised = is_optimised

    def synthesise_scene(self, index: Integer[ArrayLike, ""]) -> WidebandScene:
        """Return scene `index` on the default device.

        `index` may be traced, inside `jit`, `scan` or `vmap`. Otherwise, this raises `UserError`
        unless it is from 0 to 2^32 - 1.
        """
        outermost, traceable = _compile_scene(self.config, self._is_optimised)
        if isinstance(index, jax.core.Tracer):
            return traceable(self._stream_id, index.astype(np.uint32))
        if not 0 <= (value := operator.index(index)) < 2**32:  # type: ignore[arg-type]
            raise UserError(f"scenes are numbered from 0 to 2^32 - 1, not {value}")
        return outermost(self._stream_id, np.uint32(value))

    def list_records(self, scene: WidebandScene) -> list[SignalRecord]:
        """Return the true record of each emitter in `scene`, by frequency."""
        return list_records(self.config, scene.emitters)


@cache_compiled
def _compile_scene(
    config: SceneConfig, is_optimised: bool
) -> tuple[Callable[..., WidebandScene], ...]:
    """Only an outermost `jit` takes compiler options."""

    def synthesise_scene(stream_id: StreamId, index: Array) -> WidebandScene:
        first = uint64.add_uint32(uint64.split_integer(0), index)
        return synthesise_wideband_scene(config, derive_window_keys(stream_id, first, 1)[0])

    options = None if is_optimised else FAST_COMPILE_OPTIONS
    return jit_with_options(synthesise_scene, options), jax.jit(synthesise_scene)


def scene_dataset(
    preset: Preset = "wideband", seed: int | None = None, *, overrides: Overrides = ()
) -> SceneDataset:
    """Return a config's wideband scenes.

    Args:
        preset: A preset's name, a config file or a mapping, with a `scene` section.
        seed: From 0 to 2^32 - 1. By default, the config's.
        overrides: Changes to `seed` or to keys under `scene`.

    Raises:
        UserError: The config is invalid, or an override has no effect.
    """
    sections = ("seed", "scene") if seed is None else ("scene",)
    check_override_sections(overrides, sections, "these scenes")
    config = load_scene_config(preset, overrides)
    return SceneDataset(config.scene, config.seed if seed is None else seed)


def write_scenes(
    dataset: SceneDataset, count: int, path: Path, overwrite: bool, report: ProgressCallback
) -> None:
    """Write the first `count` scenes as annotated SigMF, or resume writing them.

    `path` is a directory, or for one scene a `.sigmf-meta` or `.sigmf`. Raises `UserError` if it
    holds anything else, unless that is a scene and `overwrite` is set.
    """
    if not 1 <= count <= MAX_SCENE_COUNT:
        raise UserError(f"`count` must be from 1 to {MAX_SCENE_COUNT} scenes, not {count}")
    is_file = sigmf_files.is_sigmf(path) and writer.is_iq_path(path)
    if is_file and count > 1:
        raise UserError(f"{path} is one file for {count} scenes; name a directory as `out`")
    if is_file:
        dataset = SceneDataset(dataset.config, dataset.seed, is_optimised=False)
    else:
        _check_directory(path)
    digest = hashlib.sha256(dataset.config.model_dump_json().encode()).hexdigest()[:16]
    for index in range(jax.process_index(), count, jax.process_count()):
        scene_path = path if is_file else path / f"scene-{index:06}{sigmf_files.META}"
        identity: dict[str, object] = {"seed": dataset.seed, "index": index, "config": digest}
        if is_file or overwrite or not _is_written(scene_path, identity):
            with writer.lock_output_recording(scene_path, dataset.config.rate_hz, overwrite):
                _write_scene(scene_path, dataset, index, identity)
        report(index + 1, count, "")


def _check_directory(path: Path) -> None:
    if path.is_dir():
        for entry in path.iterdir():
            if not entry.name.startswith(".") and not _SCENE_FILE.fullmatch(entry.name):
                raise UserError(
                    f"{path} holds {entry.name}, which is no scene; choose another `out`"
                )
    elif path.suffix[1:].isalpha():
        raise UserError(f"{path}: scenes are SigMF; `out` must be a .sigmf-meta or a directory")


def _is_written(path: Path, identity: dict[str, object]) -> bool:
    if not all(member.is_file() for member in writer.list_output_files(path)):
        return False
    return sigmf_files.read_metadata(path)["global"].get("hfjax:scene") == identity


def _write_scene(
    path: Path, dataset: SceneDataset, index: int, identity: dict[str, object]
) -> None:
    config, scene = dataset.config, dataset.synthesise_scene(index)
    fields: dict[str, object] = {"core:description": "A simulated band", "hfjax:scene": identity}
    fields |= {"hfjax:tags": {"simulated": "true"}, sigmf_files.FULLY_LABELLED: True}
    metadata = sigmf_files.create_metadata(Sampling(config.rate_hz, iq=True), fields)
    del metadata["global"]["hfjax:offset_hz"]  # No one channel is the recording's.
    if config.freq_hz:
        metadata["captures"][0]["core:frequency"] = config.freq_hz
    for record in sorted(dataset.list_records(scene), key=lambda record: record.start_s):
        annotation = create_signal_annotation(record, config.rate_hz, 0, config.freq_hz or 0)
        del annotation["core:generator"], annotation["hfjax:confidence"]
        metadata["annotations"].append(annotation)
    writer.write_sigmf(path, np.asarray(scene.samples), metadata)
