"""CLDNN: convolutions, an LSTM and a dense layer, after West and O'Shea or Liu et al. (2017)."""

from typing import Literal

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Inexact

from hfjax.core.errors import UserError
from hfjax.data.batch import Task
from hfjax.models.network import NetworkConfig
from hfjax.nn.blocks import ConvBlock
from hfjax.nn.dropout import Dropout, DropoutRate
from hfjax.nn.heads import MlpHead
from hfjax.nn.layout import swap_leading_axes, to_frame
from hfjax.nn.recurrent import Lstm

_HIDDEN = 50
# Unpadded convolutions consume nine samples.
_MIN_WINDOW = 10


class CldnnConfig(NetworkConfig):
    variant: Literal["west", "liu"] = "west"
    dropout: DropoutRate = 0.5

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        if task.window < _MIN_WINDOW:
            raise UserError(
                f"cldnn needs windows of {_MIN_WINDOW} samples or more, not {task.window}"
            )
        return Cldnn(self, task, rngs)


class Cldnn(nnx.Module):
    def __init__(self, config: CldnnConfig, task: Task, rngs: nnx.Rngs) -> None:
        self.variant = config.variant
        rows = 1 + task.iq
        if config.variant == "west":
            convs = [ConvBlock(inputs, 50, (1, 8), rngs, padding=(0, 2)) for inputs in (1, 50, 50)]
            features, hidden = rows * (2 * task.window - 12), 256
        else:
            layers = (1, 256, (1, 3)), (256, 256, (rows, 3)), (256, 80, (1, 3)), (80, 80, (1, 3))
            convs = [ConvBlock(*layer, rngs, padding=(0, 0)) for layer in layers]
            features, hidden = task.window - 8, 128
        self.convs = nnx.List(convs)
        self.dropout = Dropout(config.dropout, rngs=rngs)
        self.lstm = Lstm(features, _HIDDEN, rngs)
        self.head = MlpHead(_HIDDEN, hidden, len(task.classes), config.dropout, rngs)

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        maps = [to_frame(samples)]
        for conv in self.convs:
            maps.append(self.dropout(conv(maps[-1])))
        # In neither published layout do the LSTM's steps follow time one sample at a step.
        if self.variant == "west":
            steps = jnp.concatenate([maps[1], maps[3]], axis=2).reshape(50, -1, len(samples))
        else:
            steps = maps[-1][:, 0].swapaxes(0, 1).reshape(80, -1, len(samples))
        return self.head(self.lstm(swap_leading_axes(steps)))
