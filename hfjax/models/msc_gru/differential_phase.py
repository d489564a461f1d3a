"""An MSC-GRU for short frames of unknown carrier phase.

A network on raw I and Q spends most of its training learning invariance to phase. This one
reads only envelopes and phase steps, which no rotation changes.
"""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Inexact
from pydantic import Field

from hfjax.data.batch import Task
from hfjax.models.network import NetworkConfig, Width
from hfjax.nn.attention import SelfAttention
from hfjax.nn.blocks import ConvBlock
from hfjax.nn.convolution import convolve_2d
from hfjax.nn.features.differential_phase import compute_differential_phase
from hfjax.nn.heads import MlpHead
from hfjax.nn.layout import to_channels
from hfjax.nn.normalisation import BatchNorm
from hfjax.nn.pooling import average_pool
from hfjax.nn.recurrent import BidirectionalGru

# The taps are stored divided by this, since Adam's steps would be too large for their true size.
_TAP_GAIN = 0.1


class MscGruIqConfig(NetworkConfig):
    scales: tuple[Width, ...] = Field((4, 12, 32), min_length=1, max_length=8)
    hop: Width = 2
    lags: tuple[Width, ...] = Field((1, 4, 8), min_length=1, max_length=8)
    width: Width = 48
    pool: Width = 4
    attention: Width = 16
    gru_hidden: Width = 32

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return MscGruIq(self, task, rngs)


class MscGruIq(nnx.Module):
    def __init__(self, config: MscGruIqConfig, task: Task, rngs: nnx.Rngs) -> None:
        self.hop, self.lags, self.pool = config.hop, config.lags, config.pool
        width = config.width
        # Each filter starts as a low-pass in the middle of the band, and every tap is learnt.
        time = np.arange(max(config.scales)) - (max(config.scales) - 1) / 2
        scales = np.array(config.scales)[:, None]
        hann = np.cos(np.pi * np.clip(time / (scales + 1), -0.5, 0.5)) ** 2
        taps = hann / hann.sum(1, keepdims=True) * np.exp(0j if task.iq else -0.5j * np.pi * time)
        self.taps = nnx.Param(jnp.array([taps.real, taps.imag], jnp.float32) / _TAP_GAIN)

        features = len(scales) * (1 + 4 * len(config.lags))
        self.mix = ConvBlock(features, width, (1, 1), rngs, norm=True)
        self.local = ConvBlock(width, width, (1, 3), rngs, stride=(1, 2), norm=True)
        self.attention = SelfAttention(width, config.attention, rngs)
        self.gru = BidirectionalGru(width, config.gru_hidden, rngs)
        summary = features + width + 2 * config.gru_hidden
        self.summary_norm = BatchNorm(summary)
        self.head = MlpHead(summary, 2 * width, len(task.classes), 0.0, rngs)

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        planes = to_channels(samples)
        real, imag = self.taps[...] * _TAP_GAIN
        bank = jnp.concatenate([jnp.stack([real, -imag], 1), jnp.stack([imag, real], 1)])
        filtered = convolve_2d(planes, bank[:, : len(planes), None], (1, self.hop))
        features = compute_differential_phase(
            filtered.reshape(2, len(real), -1, len(samples)), self.lags
        )
        x = self.local(self.mix(features[:, None]))
        x = self.attention(average_pool(x, (1, self.pool), (1, self.pool))[:, 0])
        summary = jnp.concatenate([part.mean(1) for part in (features, x, self.gru(x))])
        return self.head(self.summary_norm(summary))
