"""The two radar networks of Buchenroth et al. (2017), which read a pulse's ambiguity function.

The paper gives only the CNN's 101 x 101 image: the layers, the smaller images and the templates are
our choice. For the MLP, "log-scaled" is read as log axes, and the sizes are our choice.
"""

import itertools
from typing import Annotated

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Inexact
from pydantic import Field

from hfjax.data.batch import Task
from hfjax.dsp import ambiguity
from hfjax.models.network import NetworkConfig, Width
from hfjax.nn.blocks import ConvBlock
from hfjax.nn.dropout import DropoutRate
from hfjax.nn.features.ambiguity import (
    compute_ambiguity_features,
    compute_ambiguity_images,
    compute_relative_power,
)
from hfjax.nn.heads import MlpHead
from hfjax.nn.linear import Dense
from hfjax.nn.normalisation import BatchNorm
from hfjax.nn.pooling import get_pooled_length

Size = Annotated[int, Field(ge=8, le=256)]


class AmbiguityMlpConfig(NetworkConfig):
    size: Size = 101
    bins: int = Field(24, ge=2, le=128)
    log_values: bool = False
    hidden: Width = 256
    dropout: DropoutRate = 0.0

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return AmbiguityMlp(self, task, rngs)

    def compute_features(self, samples: Inexact[Array, "b n"]) -> Float[Array, "features b"]:
        """Return the network's input features, which other classifiers can share."""
        return compute_ambiguity_features(samples, self.size, self.bins, self.log_values)


class AmbiguityCnnConfig(NetworkConfig):
    sizes: tuple[Size, ...] = Field((11, 21, 45, 101), min_length=1, max_length=8)
    widths: tuple[Width, ...] = Field((8, 16, 24), min_length=1, max_length=8)
    templates: Width = 64
    hidden: Width = 128
    dropout: DropoutRate = 0.0

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return AmbiguityCnn(self, task, rngs)


class AmbiguityMlp(nnx.Module):
    def __init__(self, config: AmbiguityMlpConfig, task: Task, rngs: nnx.Rngs) -> None:
        self.config = config
        count = ambiguity.feature_count(config.bins)
        self.norm = BatchNorm(count)
        self.head = MlpHead(count, config.hidden, len(task.classes), config.dropout, rngs)

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        # Scaled up, since most features vary by less than batch norm's epsilon.
        return self.head(self.norm(self.config.compute_features(samples) * self.config.bins**2))


class AmbiguityCnn(nnx.Module):
    """A branch of stride-2 blocks for each size of image, beside templates of whole images.

    The product of two squared ambiguity functions sums the pulses' match at every delay and
    carrier, so a template does in weak signals what small kernels cannot.
    """

    def __init__(self, config: AmbiguityCnnConfig, task: Task, rngs: nnx.Rngs) -> None:
        self.sizes = config.sizes
        layers = list(itertools.pairwise((1, *config.widths)))
        self.branches = nnx.List(
            nnx.Sequential(
                *(
                    ConvBlock(*channels, (3, 3), rngs, stride=(2, 2), bias=False, norm=True)
                    for channels in layers
                )
            )
            for _ in config.sizes
        )
        features = config.widths[-1] * sum(
            get_pooled_length(size, len(layers)) ** 2 for size in config.sizes
        )
        self.templates = Dense(sum(size**2 for size in config.sizes), config.templates, rngs)
        self.templates_norm = BatchNorm(config.templates)
        self.head = MlpHead(
            features + config.templates, config.hidden, len(task.classes), config.dropout, rngs
        )

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        images = compute_ambiguity_images(samples, self.sizes)
        parts = [
            branch(image[None]).reshape(-1, len(samples))
            for branch, image in zip(self.branches, images, strict=True)
        ]
        parts.append(self.templates_norm(self.templates(compute_relative_power(images))))
        return self.head(jnp.concatenate(parts))
