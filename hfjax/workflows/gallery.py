"""A page of every HF mode's waveform, spectrum and spectrogram."""

import functools
import io
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jax
import numpy as np

from hfjax.backend.configure import configure_jax
from hfjax.core.errors import UserError, format_choices
from hfjax.core.files import check_output_path, lock_output_file, write_atomically
from hfjax.core.types import SignalParameters
from hfjax.data.label_map import LabelMap, is_known_name
from hfjax.dsp.random import make_key
from hfjax.dsp.window import Window
from hfjax.reporting.gallery import plot_mode, render_gallery_page
from hfjax.waveforms import MODES, list_hf_modes
from hfjax.waveforms.families.table import build_tables
from hfjax.waveforms.waveform import describe_band
from hfjax.workflows.synth import transmission

_EXCERPT_S, _MIN_SYMBOLS = 6.0, 80
_CHUNK_SAMPLES, _MAX_SAMPLES = 1 << 16, 1 << 21


def gallery(out: str | Path, *, modes: str | Sequence[str] = (), overwrite: bool = False) -> Path:
    """Write an image of each mode, and return the path of their page.

    Args:
        out: The directory to write into. No file is replaced until all are written.
        modes: Names of HF modes, or of protocols for all their modes. By default, every HF mode.
        overwrite: Whether existing files may be replaced.

    Raises:
        UserError: Before any work, if a name is unknown, or `out` is read-only or locked, or holds
            one of the files and `overwrite` is false.
    """
    if not modes and isinstance(out, str) and is_known_name(out) and not Path(out).exists():
        raise UserError(
            f"{out!r} is a mode or protocol; pass it as `modes` after a directory, or write ./{out}"
        )
    selected = _select_modes([modes] if isinstance(modes, str) else modes)
    configure_jax()
    page = Path(out) / "README.md"
    images = {mode: Path(out) / f"{quote(mode, '')}.webp" for mode in selected}
    # Every gallery writes the page, so its lock covers the images too.
    with lock_output_file(page, overwrite), ExitStack() as pending:
        for path in images.values():
            check_output_path(path, overwrite)
        text = render_gallery_page({mode: path.name for mode, path in images.items()})
        contents = {page: text.encode()}
        contents |= {path: _render_image(mode) for mode, path in images.items()}
        for path, content in contents.items():
            pending.enter_context(write_atomically(path)).write_bytes(content)
    return page


def _select_modes(names: Sequence[str]) -> list[str]:
    """A name that is both a mode and a protocol means the mode, as it does in `synth`."""
    label_map = LabelMap(list_hf_modes())
    for name in names:
        if not label_map.resolve_classes(name):
            choices = format_choices(name, dict.fromkeys(label_map.label_names))
            raise UserError(f"no HF mode or protocol is named {name!r}; {choices}")
    modes = [mode for name in names for mode in label_map.resolve_classes(name)]
    return modes or list(label_map.names)


def _choose_rate_hz(mode: str) -> float:
    """The lowest of a few rates that holds the mode's baseband, so that modes share programs."""
    low_hz, high_hz = MODES[mode].band_hz
    rate_hz = 8000.0
    while rate_hz < high_hz - low_hz:
        rate_hz *= 8
    return rate_hz


@functools.cache
def _compile_table(modes: tuple[str, ...], rate_hz: float) -> Callable[..., tuple]:
    (table,) = build_tables({mode: MODES[mode] for mode in modes})

    def synthesise_chunk(mode_index: int, start: int) -> tuple:
        key = make_key(0, 0)
        parameters = table.sample_parameters(mode_index, key)
        window = Window(start, _CHUNK_SAMPLES, rate_hz)
        return parameters.transmission, table.modulate(parameters, key, window)

    return jax.jit(synthesise_chunk)


def _synthesise_excerpt(mode: str, rate_hz: float) -> tuple[SignalParameters, np.ndarray]:
    """The parameters of one transmission, and the complex baseband of its opening."""
    waveform = MODES[mode]
    if waveform.family is None:
        seconds = min(waveform.duration_s or _EXCERPT_S, _EXCERPT_S)
        options: dict[str, Any] = {"rate_hz": rate_hz, "iq": True, "offset_hz": -waveform.centre_hz}
        parameters = describe_band(waveform.band_hz, seconds)
        return parameters, transmission(mode, seconds=seconds, **options)
    modes = tuple(
        name
        for name in list_hf_modes()
        if (family := MODES[name].family)
        and family.modulate is waveform.family.modulate
        and _choose_rate_hz(name) == rate_hz
    )
    synthesise_chunk = functools.partial(_compile_table(modes, rate_hz), modes.index(mode))
    parameters = jax.tree.map(float, synthesise_chunk(0)[0])
    seconds = max(_EXCERPT_S, _MIN_SYMBOLS / (parameters.baud or math.inf))
    sample_count = min(int(min(seconds, parameters.duration_s) * rate_hz), _MAX_SAMPLES)
    chunks = [synthesise_chunk(start)[1] for start in range(0, sample_count, _CHUNK_SAMPLES)]
    return parameters, np.concatenate(chunks)[:sample_count]


def _render_image(mode: str) -> bytes:
    rate_hz = _choose_rate_hz(mode)
    parameters, baseband = _synthesise_excerpt(mode, rate_hz)
    image = io.BytesIO()
    figure = plot_mode(baseband, rate_hz, parameters)
    figure.savefig(image, format="webp", dpi=80, pil_kwargs={"quality": 50})
    return image.getvalue()
