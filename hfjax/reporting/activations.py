"""The MSC-GRU's input and activations for one window: the paper's figures 12 to 16."""

import jax
import numpy as np
from jaxtyping import Array, Inexact

from hfjax.core.arithmetic import ceil_div
from hfjax.models.model_file import Model
from hfjax.reporting import plots
from hfjax.reporting.html import Section

_MAX_MAPS = 16


def plot_activations(
    model: Model, window: Inexact[np.ndarray, " n"], caption: str
) -> list[Section]:
    """Return a section for each figure. `model` is an `msc-gru`; `caption` describes `window`."""

    @jax.jit
    def compute_activations(samples: Array) -> tuple[Array, list[Array], Array, Array]:
        network = model.network.module(model.weights)
        samples = model.network.preprocess(samples)
        image = network.encoder.to_image(samples)
        first_blocks = [branch[0](image) for branch in network.encoder.branches]
        return (
            image,
            first_blocks,
            network.attention(network.encoder(samples)),
            network.compute_summary(samples),
        )

    image, maps, attended, summary = jax.tree.map(
        lambda x: np.array(x)[..., 0], compute_activations(window[None])
    )
    figure, (axes,) = plots.create_figure(1, 1, 6, 3.4)
    figure.colorbar(axes.imshow(image[0]))
    sections = [Section("Figure 12: the input image", caption, figure=figure)]

    for branch, channels in enumerate(maps[:2]):
        row_count = ceil_div(min(len(channels), _MAX_MAPS), 4)
        figure, panels = plots.create_figure(row_count, 4, 9, 1.5 * row_count)
        for index, axes in enumerate(panels):
            axes.axis("off")
            if index < len(channels):
                axes.imshow(channels[index])
        heading = f"Figure {13 + branch}: the first block's feature maps in branch {branch + 1}"
        sections.append(Section(heading, figure=figure))

    figure, (input_axes, output_axes) = plots.create_figure(1, 2, 11, 2.8)
    input_axes.plot(attended, marker="o")
    input_axes.set(title="Into the GRU", xlabel="Feature")
    output_axes.plot(summary, marker="o")
    output_axes.set(title="Out of the GRU", xlabel="Unit: forward, then backward")
    text = (
        "Figure 15 is the textbook GRU cell; here are its input and output. The paper labels "
        "figure 16's axis as time, but the GRU gets one vector, so the axis counts units."
    )
    return [*sections, Section("Figures 15 and 16: the GRU", text, figure=figure)]
