"""An MSC-GRU over real time: filter banks at several scales, attention and a bidirectional GRU."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Inexact
from pydantic import Field

from hfjax.core.arithmetic import ceil_div
from hfjax.data.batch import Task
from hfjax.dsp import random
from hfjax.models.network import NetworkConfig, Width
from hfjax.nn.activations import relu
from hfjax.nn.attention import SelfAttention
from hfjax.nn.convolution import extract_patches
from hfjax.nn.initialisers import draw_uniform_weights
from hfjax.nn.layout import to_channels
from hfjax.nn.linear import Dense
from hfjax.nn.matmul import multiply_matrices
from hfjax.nn.normalisation import BatchNorm
from hfjax.nn.recurrent import BidirectionalGru

# Adam moves every weight by about the learning rate, which is too much for taps of their true
# size, so they are stored divided by this.
_TAP_GAIN = 0.2


class MscGru1dConfig(NetworkConfig):
    """The keys of `msc-gru-1d`.

    Attributes:
        hop: Samples in a step. 128 is one CLOVER frame and two 2G ALE symbols at 8 kHz, which suits
            aligned windows.
        scales: The wavelet length of each bank. A filter has `scale + hop` taps.
        pairs: The filter pairs in a bank.
        pair_widths: The two layers of the network that all pairs of a bank share.
        width: The values in a step.
        attention, gru_hidden: 0 omits the layer. Attention is quadratic in the step count, so raise
            `hop` or omit it for windows of hundreds of steps.
        templates: The number of linear filters over the entire window.
    """

    hop: Width = 128
    scales: tuple[Width, ...] = Field((64, 128), min_length=1, max_length=8)
    pairs: Width = 16
    pair_widths: tuple[Width, Width] = (32, 8)
    width: Width = 64
    attention: int = Field(16, ge=0, le=1024)
    gru_hidden: int = Field(32, ge=0, le=1024)
    templates: int = Field(16, ge=1, le=1024)

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return MscGru1d(self, task, rngs)


class FilterBank(nnx.Module):
    """Pairs of filters that start as wavelets in quadrature, `scale` samples long, spread over
    time and frequency. Every tap is then learnt."""

    def __init__(self, scale: int, config: MscGru1dConfig, task: Task, rngs: nnx.Rngs) -> None:
        self.hop = config.hop
        pair = np.arange(config.pairs)[:, None]
        taps = scale + config.hop
        low_hz, high_hz = np.clip((400, 2800), *task.sampling.band_hz) + task.offset_hz
        frequency = (low_hz + (high_hz - low_hz) * (pair + 0.5) / config.pairs) / task.rate_hz
        delay = config.hop * random.draw_uniform(rngs.params(), config.pairs)[:, None]
        time = np.arange(taps) - delay
        envelope = jnp.sin(np.pi * jnp.clip(time / scale, 0, 1)) ** 2
        wavelet = envelope / jnp.linalg.norm(envelope, axis=1, keepdims=True)
        angle = 2 * np.pi * (frequency * time - np.array([0, 0.25])[:, None, None])
        planes = [jnp.cos(angle), jnp.sin(angle)] if task.iq else [2**0.5 * jnp.cos(angle)]
        self.taps = nnx.Param(jnp.stack([wavelet * plane for plane in planes], axis=2) / _TAP_GAIN)

    def __call__(self, x: Float[Array, "planes 1 n b"]) -> Float[Array, "2 pairs columns"]:
        taps = self.taps[...] * _TAP_GAIN
        frames = extract_patches(x, (1, taps.shape[-1]), (1, self.hop))
        return multiply_matrices(taps.reshape(-1, len(frames)), frames).reshape(*taps.shape[:2], -1)


class Scale(nnx.Module):
    """A filter bank whose pairs all go through one small network, which can learn a
    constellation once and apply it to every tone."""

    def __init__(self, scale: int, config: MscGru1dConfig, task: Task, rngs: nnx.Rngs) -> None:
        hidden, features = config.pair_widths
        self.bank = FilterBank(scale, config, task, rngs)
        self.expand = Dense(2, hidden, rngs)
        self.reduce = Dense(hidden, features, rngs)
        # Spread over the plane; with no bias, every unit's boundary would cross the origin.
        self.expand.bias = draw_uniform_weights(rngs, (hidden,), 1)

    def __call__(self, x: Float[Array, "planes 1 n b"]) -> Float[Array, "features columns"]:
        pairs = self.bank(x)
        shapes = self.reduce(relu(self.expand(pairs)))
        return jnp.concatenate([pairs, shapes]).reshape(-1, pairs.shape[-1])


class MscGru1d(nnx.Module):
    def __init__(self, config: MscGru1dConfig, task: Task, rngs: nnx.Rngs) -> None:
        width = config.width
        steps = ceil_div(task.window, config.hop)
        self.scales = nnx.List(Scale(scale, config, task, rngs) for scale in config.scales)
        features = len(config.scales) * config.pairs * (2 + config.pair_widths[1])
        self.mix = Dense(features, width, rngs)
        self.mix_norm = BatchNorm(width)
        self.position = nnx.Param(jnp.zeros((width, steps, 1)))
        self.attention = SelfAttention(width, config.attention, rngs) if config.attention else None
        self.gru = BidirectionalGru(width, config.gru_hidden, rngs) if config.gru_hidden else None
        self.templates = Dense(task.window * (1 + task.iq), config.templates, rngs)
        summary = width + 2 * config.gru_hidden + config.templates
        self.summary_norm = BatchNorm(summary)
        self.hidden = Dense(summary, 2 * width, rngs)
        self.output = Dense(2 * width + summary, len(task.classes), rngs)

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        planes = to_channels(samples)
        x = self.mix(jnp.concatenate([scale(planes) for scale in self.scales]))
        x = relu(self.mix_norm(x).reshape(len(x), -1, len(samples)) + self.position[...])
        if self.attention is not None:
            x = self.attention(x)
        # Evidence adds up over time, so the steps are averaged as well as read by the GRU.
        parts = [x.mean(1), self.templates(planes.reshape(-1, len(samples)))]
        if self.gru is not None:
            parts.append(self.gru(x).mean(1))
        summary = self.summary_norm(jnp.concatenate(parts))
        return self.output(jnp.concatenate([summary, relu(self.hidden(summary))])).T
