"""`zoom`, the network of the default model: convolutions over `ZoomFeatures`, then attention.

It has no absolute positions in time, so the classifier that training fits to the middle of a
window also applies to the steps around the middle. Streaming reads `hop_count` of them.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Inexact
from pydantic import Field

from hfjax.core.arithmetic import ceil_div
from hfjax.data.batch import Task
from hfjax.models.network import NetworkConfig
from hfjax.nn.features.zoom import PROFILE_LENGTH, STEP_SAMPLES, compute_zoom_features
from hfjax.nn.layout import map_windows

type Strides = Sequence[tuple[int, ...]]

# (time, frequency) strides of each layer, in the order of `ZoomFeatures.spectrograms`.
_SPECTROGRAM_STRIDES: Sequence[Strides] = (
    ((4, 2), (2, 2), (2, 2), (2, 2)),
    ((2, 4), (2, 2), (2, 2), (2, 2)),
    ((2, 4), (2, 2), (1, 4), (1, 2)),
    ((2, 2), (2, 2), (2, 2), (2, 2)),
    ((2, 2), (2, 2), (1, 2), (2, 2)),
    ((2, 2), (2, 2), (1, 2), (1, 2)),
)
_SERIES_STRIDES: Sequence[Strides] = (
    ((4,), (4,), (2,), (2,)),
    ((2,), (2,), (2,), (2,)),
    ((2,), (2,), (1,), (1,)),
)
_PROFILE_STRIDES: Strides = ((2,), (2,), (2,), (2,))
_SPECTROGRAM_WIDTHS, _SERIES_WIDTHS = (32, 48, 64, 80), (32, 48, 64, 64)
_PROFILE_WIDTHS, _PROFILE_FEATURES = (32, 48, 48, 32), 128
_HEAD_COUNT = 4
# A splice stays this many steps from the middle of the window, which the label describes.
_SPLICE_CLEARANCE_STEPS = 1.5


class ZoomConfig(NetworkConfig):
    """The keys of `zoom`.

    Attributes:
        width, depth: The width and the number of the attention blocks.
        embedding: The last layer's inputs.
        splice_probability: How often training applies `RandomSplice` to a window.
    """

    width: int = Field(160, ge=_HEAD_COUNT, le=4096, multiple_of=_HEAD_COUNT)
    depth: int = Field(2, ge=0, le=32)
    embedding: int = Field(256, ge=1, le=4096)
    splice_probability: float = Field(0.12, ge=0, le=1)

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return ZoomNetwork(self, task, rngs)


class RandomSplice(nnx.Module):
    """Training augmentation: replace one end of a window with that of another window, as when
    another station takes over the channel or the receiver is retuned."""

    def __init__(self, probability: float, clearance: int, rngs: nnx.Rngs) -> None:
        self.probability, self.clearance = probability, clearance
        self.deterministic, self.rngs = False, rngs.dropout.fork()

    def __call__(self, samples: Inexact[Array, "b n"]) -> Inexact[Array, "b n"]:
        if self.deterministic or not self.probability:
            return samples
        batch_size, half = len(samples), samples.shape[1] // 2
        choice, side, position, level, partner = jax.random.uniform(self.rngs(), (5, batch_size, 1))
        distance = jnp.where(side < 0.5, 1, -1) * (jnp.arange(samples.shape[1]) - half)
        is_replaced = distance > self.clearance + position * max(half - self.clearance, 0)
        others = samples[(partner[:, 0] * batch_size).astype(jnp.int32)] * 10 ** (level - 0.6)
        return jnp.where(is_replaced & (choice < self.probability), others, samples)


class ConvStack(nnx.Module):
    """Strided convolutions with batch norm and ReLU, in one or two dimensions."""

    def __init__(
        self, input_width: int, widths: Sequence[int], strides: Strides, rngs: nnx.Rngs
    ) -> None:
        self.convolutions: nnx.List[nnx.Conv] = nnx.List()
        self.norms: nnx.List[nnx.BatchNorm] = nnx.List()
        for index, (width, stride) in enumerate(zip(widths, strides, strict=True)):
            min_size = 5 if len(stride) == 1 else 4 if index == 0 else 3
            kernel = [max(min_size, size) for size in stride]
            self.convolutions.append(
                nnx.Conv(input_width, width, kernel, stride, use_bias=False, rngs=rngs)
            )
            self.norms.append(nnx.BatchNorm(width, rngs=rngs))
            input_width = width

    def __call__(self, x: Float[Array, "b *size inputs"]) -> Float[Array, "b ... outputs"]:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = nnx.relu(norm(convolution(x)))
        return x


class MixerBlock(nnx.Module):
    """A transformer block whose only sense of position is a convolution over adjacent steps."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.adjacent = nnx.Param(jnp.zeros((2, width)))
        self.attention_norm = nnx.LayerNorm(width, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(_HEAD_COUNT, width, decode=False, rngs=rngs)
        self.mlp_norm = nnx.LayerNorm(width, rngs=rngs)
        self.expand = nnx.Linear(width, 2 * width, rngs=rngs)
        self.contract = nnx.Linear(2 * width, width, rngs=rngs)

    def __call__(self, x: Float[Array, "b steps width"]) -> Float[Array, "b steps width"]:
        padded = jnp.pad(x, ((0, 0), (1, 1), (0, 0)))
        x += self.adjacent[0] * padded[:, :-2] + self.adjacent[1] * padded[:, 2:]
        x += self.attention(self.attention_norm(x))
        return x + self.contract(nnx.relu(self.expand(self.mlp_norm(x))))


class ZoomNetwork(nnx.Module):
    """Maps windows to the logits of their middles. `classify_hops` gives those of several steps.

    Attributes:
        hop_samples: Input samples in one step.
        hop_count: The steps that `classify_hops` returns: the middle half of the window.
        hop_layout: Those two, or zeros if the window needs padding to a whole number of hops.
    """

    def __init__(self, config: ZoomConfig, task: Task, rngs: nnx.Rngs) -> None:
        self.hop_samples = STEP_SAMPLES * (1 if task.iq else 2)
        self.hop_count = 2 * ceil_div(task.window, 4 * self.hop_samples)
        self.step_count = 2 * self.hop_count
        self.padded_window = self.step_count * self.hop_samples
        self.rate_hz = task.rate_hz
        is_padded = self.padded_window > task.window
        self.hop_layout = (0, 0) if is_padded else (self.hop_count, self.hop_samples)
        clearance = round(_SPLICE_CLEARANCE_STEPS * self.hop_samples)
        self.splice = RandomSplice(config.splice_probability, clearance, rngs)

        window = jax.ShapeDtypeStruct(
            (1, self.padded_window), jnp.complex64 if task.iq else jnp.float32
        )
        shapes = jax.eval_shape(lambda x: compute_zoom_features(x, task.rate_hz), window)
        stacks = [(2, _SPECTROGRAM_WIDTHS, strides) for strides in _SPECTROGRAM_STRIDES]
        stacks += [(3, _SERIES_WIDTHS, strides) for strides in _SERIES_STRIDES]
        self.step_stacks = nnx.List(ConvStack(*stack, rngs) for stack in stacks)
        self.profile_stacks = nnx.List(
            ConvStack(profile.shape[2], _PROFILE_WIDTHS, _PROFILE_STRIDES, rngs)
            for profile in shapes.profiles
        )
        profile_size = PROFILE_LENGTH // 2 ** len(_PROFILE_STRIDES) * _PROFILE_WIDTHS[-1]
        self.profile_projections = nnx.List(
            nnx.Linear(profile_size, _PROFILE_FEATURES, use_bias=False, rngs=rngs)
            for _ in shapes.profiles
        )
        context_size = len(shapes.profiles) * _PROFILE_FEATURES + shapes.sync_peaks.shape[1]
        self.context_norm = nnx.BatchNorm(context_size, rngs=rngs)
        step_size = sum(2 * widths[-1] for _, widths, _ in stacks)
        self.step_projection = nnx.Linear(step_size, config.width, use_bias=False, rngs=rngs)
        self.step_norm = nnx.BatchNorm(config.width, rngs=rngs)
        self.context_to_steps = nnx.Linear(context_size, config.width, rngs=rngs)
        self.blocks = nnx.List(MixerBlock(config.width, rngs) for _ in range(config.depth))
        self.final_norm = nnx.LayerNorm(config.width, rngs=rngs)
        self.hidden = nnx.Linear(2 * config.width, config.embedding, rngs=rngs)
        self.output = nnx.Linear(config.embedding, len(task.classes), rngs=rngs)

    def compute_embeddings(
        self, samples: Inexact[Array, "b n"]
    ) -> Float[Array, "b hops embedding"]:
        """Return the last layer's input at each of the middle `hop_count` steps of unit-power
        windows."""
        samples = self.splice(samples)
        padding = self.padded_window - samples.shape[1]
        samples = jnp.pad(samples, ((0, 0), (padding // 2, padding - padding // 2)))
        features = map_windows(lambda x: compute_zoom_features(x, self.rate_hz), samples)
        batch_size = len(samples)

        profiles = zip(
            self.profile_stacks, self.profile_projections, features.profiles, strict=True
        )
        projected = [project(stack(x).reshape(batch_size, -1)) for stack, project, x in profiles]
        context = nnx.relu(
            self.context_norm(jnp.concatenate([*projected, features.sync_peaks], axis=1))
        )

        pooled = []
        inputs = features.spectrograms + features.series
        for stack, x in zip(self.step_stacks, inputs, strict=True):
            x = stack(x)
            # Pooling over frequency makes the features independent of tuning.
            x = x.reshape(batch_size, self.step_count, -1, x.shape[-1])
            pooled += [x.mean(2), x.max(2)]
        x = self.step_norm(self.step_projection(jnp.concatenate(pooled, axis=2)))
        x += self.context_to_steps(context)[:, None]
        for block in self.blocks:
            x = block(x)
        x = self.final_norm(x)
        middle = x[:, self.hop_count // 2 :][:, : self.hop_count]
        summary = jnp.broadcast_to(x.mean(1, keepdims=True), middle.shape)
        return nnx.relu(self.hidden(jnp.concatenate([middle, summary], axis=2)))

    def classify_hops(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b hops classes"]:
        """Return the logits of each of the middle `hop_count` steps."""
        return self.output(self.compute_embeddings(samples))

    def pool_hops(self, logits: Float[Array, "b hops classes"]) -> Float[Array, "b classes"]:
        """Return the logits of the window's middle, which lies between two hops."""
        first = self.hop_count // 2 - 1
        return logits[:, first : first + 2].mean(1)

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        return self.pool_hops(self.classify_hops(samples))
