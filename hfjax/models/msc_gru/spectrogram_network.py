"""An MSC-GRU for signals anywhere in a channel: one branch for each resolution of spectrogram."""

from typing import Annotated

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Inexact
from pydantic import Field

from hfjax.core.arithmetic import ceil_div
from hfjax.core.base_config import BaseConfig
from hfjax.core.errors import UserError
from hfjax.data.batch import Task
from hfjax.models.network import NetworkConfig, Width
from hfjax.nn.activations import relu
from hfjax.nn.attention import SelfAttention
from hfjax.nn.blocks import ConvBlock
from hfjax.nn.convolution import compute_output_size
from hfjax.nn.features import sync_correlation
from hfjax.nn.features.spectrogram import compute_modulation_spectra, compute_spectrogram
from hfjax.nn.layout import map_windows, move_batch_last
from hfjax.nn.linear import Dense
from hfjax.nn.normalisation import BatchNorm
from hfjax.nn.recurrent import BidirectionalGru

KernelSize = Annotated[int, Field(ge=1, le=64)]
# Relative power below this is indistinguishable: clean files, codec holes and silence.
_FLOOR = 1e-4
# Audio above this fraction of the band is dropped, since resamplers differ there.
_AUDIO_FRACTION = 7 / 8


class Resolution(BaseConfig):
    """A spectrogram, and its blocks as (width, kernel in time, in frequency, stride in time, in
    frequency)."""

    size: int = Field(ge=16, le=1 << 16)
    hop: Width
    blocks: tuple[tuple[Width, KernelSize, KernelSize, KernelSize, KernelSize], ...] = Field(
        min_length=1, max_length=8
    )


_RESOLUTIONS = (
    Resolution(size=64, hop=20, blocks=((24, 6, 4, 4, 4), (48, 4, 2, 4, 2), (64, 4, 4, 4, 2))),
    Resolution(size=256, hop=80, blocks=((24, 6, 6, 4, 4), (48, 2, 2, 2, 2), (64, 3, 4, 2, 4))),
    Resolution(size=1024, hop=320, blocks=((24, 4, 6, 2, 6), (32, 2, 3, 2, 3), (64, 3, 3, 1, 3))),
)


class MscGruFieldConfig(NetworkConfig):
    """The keys of `msc-gru-field`.

    The spectra of each spectrogram's changes show a baud wherever the signal is tuned.

    Attributes:
        resolutions: The spectrograms, each with a branch of convolutions that is pooled over
            frequency.
        steps: The time steps that attention and the GRU run over.
        sequences: Whether to add the autocorrelation, and the match of the phase steps with the
            fixed sequences of 3G ALE, 110A and 4285, which have one spectrum. IQ omits them.
    """

    resolutions: tuple[Resolution, ...] = Field(_RESOLUTIONS, min_length=1, max_length=8)
    steps: KernelSize = 8
    sequences: bool = True
    width: Width = 128
    attention: Width = 16
    gru_hidden: Width = 48

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        if task.window <= (hop := min(resolution.hop for resolution in self.resolutions)):
            raise UserError(f"these network.resolutions need windows of over {hop} samples")
        return MscGruField(self, task, rngs)


class Branch(nnx.Module):
    """Convolutions over one spectrogram, pooled over frequency so that position does not matter."""

    def __init__(self, resolution: Resolution, steps: int, task: Task, rngs: nnx.Rngs) -> None:
        self.resolution = resolution
        self.bin_count = (
            resolution.size if task.iq else round(resolution.size / 2 * _AUDIO_FRACTION)
        )
        size = ceil_div(task.window, resolution.hop), self.bin_count
        self.line_count = size[0] // 2 * 2
        self.blocks: nnx.List[ConvBlock] = nnx.List()
        inputs = 1
        for (
            width,
            kernel_time,
            kernel_frequency,
            stride_time,
            stride_frequency,
        ) in resolution.blocks:
            kernel, stride = (kernel_time, kernel_frequency), (stride_time, stride_frequency)
            self.blocks.append(
                ConvBlock(inputs, width, kernel, rngs, stride=stride, bias=False, norm=True)
            )
            size = compute_output_size(size, stride)
            inputs = width
        self.features = 2 * inputs
        # Each step averages an equal span of the remaining frames.
        averaging = np.repeat(np.eye(size[0]), steps, 0).reshape(steps, size[0], -1).mean(1)
        self.to_steps = tuple(map(tuple, averaging.tolist()))

    def __call__(self, image: Float[Array, "b frames bins"]) -> Float[Array, "features steps b"]:
        x = move_batch_last(image)[None]
        for block in self.blocks:
            x = block(x)
        x = jnp.concatenate([x.mean(2), x.max(2)])
        if x.shape[1] != len(self.to_steps):
            x = jnp.einsum("st,ctb->csb", np.array(self.to_steps, np.float32), x)
        return x


class MscGruField(nnx.Module):
    def __init__(self, config: MscGruFieldConfig, task: Task, rngs: nnx.Rngs) -> None:
        width = config.width
        self.branches = nnx.List(
            Branch(resolution, config.steps, task, rngs) for resolution in config.resolutions
        )
        fixed = sum(branch.line_count for branch in self.branches)
        # The sequences are audio, and need a few hundred symbols.
        has_sequences = (
            not task.iq
            and task.rate_hz > 2 * sync_correlation.TOP_HZ
            and task.window > 0.1 * task.rate_hz
        )
        self.sequence_rate_hz = task.rate_hz if config.sequences and has_sequences else None
        matches, lags = 0, 0
        if self.sequence_rate_hz:
            matches, lags = sync_correlation.get_feature_counts(task.window, task.rate_hz)
        self.fixed = Dense(fixed + lags, width, rngs)
        self.fixed_norm = BatchNorm(width + matches)
        features = sum(branch.features for branch in self.branches)
        self.mix = Dense(features, width, rngs)
        self.mix_norm = BatchNorm(width)
        self.context = Dense(width + matches, width, rngs)
        self.position = nnx.Param(jnp.zeros((width, config.steps, 1)))
        self.attention = SelfAttention(width, config.attention, rngs)
        self.gru = BidirectionalGru(width, config.gru_hidden, rngs)
        summary = 2 * width + matches + 2 * config.gru_hidden
        self.hidden = Dense(summary, 2 * width, rngs)
        self.hidden_norm = BatchNorm(2 * width)
        self.output = Dense(2 * width, len(task.classes), rngs)

    def _compute_fixed_features(
        self, samples: Inexact[Array, "b n"]
    ) -> tuple[list[Array], Array, list[Array]]:
        """Return the log spectrograms, the periodicity features and the matched-filter peaks."""
        powers = [
            compute_spectrogram(
                samples, branch.resolution.size, branch.resolution.hop, branch.bin_count
            )
            for branch in self.branches
        ]
        periodicity = [compute_modulation_spectra(power) for power in powers]
        matches = []
        if self.sequence_rate_hz:
            peaks, autocorrelation = sync_correlation.compute_sync_features(
                samples, self.sequence_rate_hz
            )
            periodicity.append(autocorrelation)
            matches.append(peaks)
        images = [jnp.log(power + _FLOOR) / 3 for power in powers]
        return images, jnp.concatenate(periodicity, 1), matches

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        images, periodicity, matches = map_windows(self._compute_fixed_features, samples)
        parts = [self.fixed(move_batch_last(periodicity)), *(peaks.T for peaks in matches)]
        window_features = relu(self.fixed_norm(jnp.concatenate(parts)))

        steps = [branch(image) for branch, image in zip(self.branches, images, strict=True)]
        x = self.mix(jnp.concatenate(steps))
        x = self.mix_norm(x.reshape(len(x), -1)).reshape(x.shape)
        x = self.attention(relu(x + self.context(window_features)[:, None] + self.position[...]))
        summary = jnp.concatenate([x.mean(1), self.gru(x).mean(1), window_features])
        return self.output(relu(self.hidden_norm(self.hidden(summary)))).T
