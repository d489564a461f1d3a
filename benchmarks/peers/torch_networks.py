"""The baseline networks in PyTorch, on hfjax's weights, with fused Adam and data already in memory.

Each is a function of a `Layers`, which finds a layer's weights by its name in hfjax.
"""

import itertools
import json
import sys
import time
from typing import Any

import numpy as np
import torch
import torch_ambiguity
from torch import Tensor, nn
from torch.nn import functional
from worker import serve_requests

TOLERANCE = 1e-3


class Layers:
    def __init__(self, reference: dict[str, np.ndarray], layout: torch.memory_format) -> None:
        self.layout, self.training = layout, False
        self.config: dict[str, Any] = json.loads(str(reference["config"]))
        self.w: dict[str, Tensor] = {}
        for name, array in reference.items():
            if name.startswith("weights/"):
                tensor = torch.tensor(array)
                tensor = tensor.contiguous(memory_format=layout) if tensor.ndim == 4 else tensor
                is_trained = not name.endswith(("/mean", "/variance"))
                self.w[name.removeprefix("weights/")] = tensor.requires_grad_(is_trained)
        self.recurrent = self._build_recurrent()

    def _build_recurrent(self) -> nn.RNNBase | None:
        """PyTorch's fused LSTM or GRU. Its second bias is zero but for the GRU's candidate."""
        names = [name for name in ("lstm", "gru/forward", "gru/backward") if self.has_layer(name)]
        if not names:
            return None
        sizes = (
            self.w[f"{names[0]}/{part}"].shape[1] for part in ("from_input/weight", "recurrent")
        )
        layer = nn.LSTM(*sizes) if names == ["lstm"] else nn.GRU(*sizes, bidirectional=True)
        parts = "from_input/weight", "recurrent", "from_input/bias", "candidate_bias"
        for name, weights in zip(names, layer.all_weights, strict=True):
            for part, weight in zip(parts, weights, strict=True):
                source = self.w.get(f"{name}/{part}", torch.zeros(1)).detach()
                weight.detach().zero_()[-len(source) :] = source
                self.w[f"{name}/{part}"] = weight
        return layer

    def has_layer(self, layer: str) -> bool:
        return any(name.startswith(f"{layer}/") for name in self.w)

    def apply_layout(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=self.layout)

    def apply_norm(self, name: str, x: Tensor) -> Tensor:
        parts = [self.w[f"{name}/{part}"] for part in ("mean", "variance", "scale", "bias")]
        return functional.batch_norm(x, *parts, training=self.training)

    def apply_conv(
        self, name: str, x: Tensor, stride: Any = 1, pad: Any = None, relu: bool = True
    ) -> Tensor:
        weight = self.w[f"{name}/weight"]
        pad = pad or (weight.shape[2] // 2, weight.shape[3] // 2)
        y = functional.conv2d(x, weight, self.w.get(f"{name}/bias"), stride, pad)
        y = self.apply_norm(f"{name}/norm", y) if f"{name}/norm/scale" in self.w else y
        return y.relu_() if relu else y

    def apply_dense(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.w[f"{name}/weight"], self.w[f"{name}/bias"])

    def apply_dropout(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.config.get("dropout", 0.0), self.training)

    def apply_head(self, x: Tensor) -> Tensor:
        return self.apply_dense(
            "head/output", self.apply_dropout(self.apply_dense("head/hidden", x.flatten(1)).relu_())
        )

    def apply_selu_head(self, x: Tensor) -> Tensor:
        for depth in range(2):
            x = functional.selu(self.apply_dense(f"head/hidden/{depth}", x.flatten(1)))
            x = functional.alpha_dropout(x, self.config["dropout"], self.training)
        return self.apply_dense("head/output", x)


def halve_time(x: Tensor) -> Tensor:
    return functional.max_pool2d(x, (1, 2))


def run_vt_cnn2(net: Layers, x: Tensor) -> Tensor:
    x = net.apply_layout(x[:, None])
    for depth in range(2):
        x = net.apply_dropout(net.apply_conv(f"convs/{depth}", x, pad=(0, 2)))
    return net.apply_head(x).sigmoid() if net.config["sigmoid"] else net.apply_head(x)


def run_vgg(net: Layers, x: Tensor) -> Tensor:
    x = net.apply_layout(x[:, :, None])
    for depth in range(7):
        x = halve_time(net.apply_conv(f"convs/{depth}", x))
    return net.apply_selu_head(x)


def run_resnet(net: Layers, x: Tensor) -> Tensor:
    x = net.apply_layout(x[:, :, None])
    for stack in range(6):
        x = net.apply_conv(f"stacks/{stack}/entry", x, relu=False)
        for unit in (f"stacks/{stack}/units/{n}" for n in range(2)):
            x = (
                net.apply_conv(f"{unit}/1", net.apply_conv(f"{unit}/0", x), relu=False)
                .add_(x)
                .relu_()
            )
        x = halve_time(x)
    return net.apply_selu_head(x)


def run_cldnn(net: Layers, x: Tensor) -> Tensor:
    maps, is_west = [net.apply_layout(x[:, None])], net.config["variant"] == "west"
    for depth in range(3 if is_west else 4):
        maps.append(
            net.apply_dropout(net.apply_conv(f"convs/{depth}", maps[-1], pad=(0, 2 * is_west)))
        )
    if is_west:
        steps = torch.cat([maps[1], maps[3]], 3).flatten(2)
    else:
        steps = maps[-1].permute(0, 2, 3, 1).reshape(len(x), 80, -1)
    return net.apply_head(net.recurrent(steps.transpose(0, 1))[0][-1])


def run_mcnet(net: Layers, x: Tensor) -> Tensor:
    half = 1, 2

    def max_pool(x: Tensor) -> Tensor:
        return functional.max_pool2d(x, (1, 3), half, (0, 1))

    def average_pool(x: Tensor) -> Tensor:
        return functional.avg_pool2d(x, (1, 3), half, (0, 1))

    def apply_block(name: str, x: Tensor, pool: Any = None) -> Tensor:
        x = net.apply_conv(f"{name}/entry", x)
        across = net.apply_conv(f"{name}/across", x)
        others = [net.apply_conv(f"{name}/{n}", x, half if pool else 1) for n in ("along", "point")]
        return torch.cat([pool(across) if pool else across, *others], 1)

    x = max_pool(net.apply_conv("stem", net.apply_layout(x[:, None]), half))
    x = torch.cat([net.apply_conv("along", x, half), average_pool(net.apply_conv("across", x))], 1)
    x = apply_block("first", max_pool(x), average_pool) + max_pool(net.apply_conv("skip", x, half))
    for depth, pool in enumerate((None, average_pool, None, max_pool)):
        skip = functional.max_pool2d(x, 2, half, (1, 0))[:, :, :-1] if pool else x
        x = apply_block(f"blocks/{depth}", x, pool) + skip
    return net.apply_dropout(
        net.apply_dense("output", torch.cat([apply_block("last", x), x], 1).mean((2, 3)))
    )


def run_extended_frame_cnn(net: Layers, x: Tensor) -> Tensor:
    def apply_chain(name: str, x: Tensor, layers: int) -> Tensor:
        for depth in range(layers):
            x = net.apply_conv(f"{name}/layers/{depth}", x)
        return x

    def apply_bottleneck(name: str, x: Tensor, layers: int) -> Tensor:
        x = net.apply_conv(f"{name}/entry", x)
        return x + apply_chain(f"{name}/branch", x, layers)

    x = net.apply_layout(torch.cat([x, x.flip(2)], 1)[:, None])
    for depth in range(2):
        x = halve_time(apply_chain(f"stem/{depth}", x, 2))
    x = functional.avg_pool2d(apply_bottleneck("tall", x, 3), (2, 1))
    for depth in range(2):
        x = apply_bottleneck(f"short/layers/{depth}", x, 2)
    return net.apply_dense("output", x.mean((2, 3)))


def run_cnn_transformer(net: Layers, x: Tensor) -> Tensor:
    x, config = net.apply_layout(x[:, None]), net.config
    for depth in range(config["blocks"] * config["pool_after"]):
        x = net.apply_conv(f"convs/{depth}", x)
        x = x if (depth + 1) % config["pool_after"] else halve_time(x)

    def layer_norm(name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], net.w[f"{name}/scale"], net.w[f"{name}/bias"])

    x = (
        net.apply_dense("transformer/embed", x.flatten(1, 2).mT)
        + net.w["transformer/position"][..., 0].T
    )
    for name in (f"transformer/encoder/layers/{depth}" for depth in range(config["layers"])):
        projected = net.apply_dense(f"{name}/project", layer_norm(f"{name}/norms/0", x))
        heads = projected.unflatten(2, (3, config["heads"], -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads.unbind())
        x = x + net.apply_dense(f"{name}/merge", mixed.transpose(1, 2).flatten(2))
        hidden = net.apply_dense(f"{name}/expand", layer_norm(f"{name}/norms/1", x)).relu()
        x = x + net.apply_dense(f"{name}/reduce", hidden)
    return net.apply_head(x.mT)


def run_msc_gru_iq(net: Layers, x: Tensor) -> Tensor:
    config, (real, imag) = net.config, 0.1 * net.w["taps"]
    bank = torch.cat([torch.stack([real, -imag], 1), torch.stack([imag, real], 1)])
    pad = (bank.shape[2] - config["hop"] + 1) // 2
    a, b = functional.conv1d(x, bank, None, config["hop"], pad).chunk(2, 1)
    envelope = (a * a + b * b + 0.01).sqrt()
    a, b, parts = a / envelope, b / envelope, [envelope]
    for lag in config["lags"]:
        c, d = (functional.pad(plane, (lag, -lag)) for plane in (a, b))
        real, imag = a * c + b * d, b * c - a * d
        twice = real * real - imag * imag
        parts += [real, imag, twice, twice * twice - 4 * (real * imag) ** 2]
    features = torch.cat(parts, 1)
    x = net.apply_conv(
        "local", net.apply_conv("mix", net.apply_layout(features[:, :, None])), (1, 2)
    )
    x = functional.avg_pool2d(x, (1, config["pool"]))[:, :, 0].mT
    heads = net.apply_dense("attention/project", x)[:, None].chunk(3, 3)
    x = x + net.apply_dense(
        "attention/merge", functional.scaled_dot_product_attention(*heads)[:, 0]
    )
    means = features.mean(2), x.mean(1), net.recurrent(x.transpose(0, 1))[0].mean(0)
    return net.apply_head(net.apply_norm("summary_norm", torch.cat(means, 1)))


def run_ambiguity_cnn(net: Layers, x: Tensor) -> Tensor:
    maps, images = [], torch_ambiguity.compute_images(x, net.config["sizes"])
    for branch, image in enumerate(images):
        y = net.apply_layout(image[:, None])
        for depth in range(len(net.config["widths"])):
            y = net.apply_conv(f"branches/{branch}/layers/{depth}", y, 2)
        maps.append(y.flatten(1))
    squares = torch.cat([image.flatten(1) for image in images], 1).square()
    matches = net.apply_dense("templates", squares / (squares.mean(1, True) + 1e-4) - 1)
    return net.apply_head(torch.cat([*maps, net.apply_norm("templates_norm", matches)], 1))


def run_ambiguity_mlp(net: Layers, x: Tensor) -> Tensor:
    bins, (image,) = net.config["bins"], torch_ambiguity.compute_images(x, [net.config["size"]])
    return net.apply_head(
        net.apply_norm("norm", torch_ambiguity.compute_features(image, bins) * bins**2)
    )


NETWORKS = {
    "msc-gru-iq": run_msc_gru_iq,
    "ambiguity-cnn": run_ambiguity_cnn,
    "ambiguity-mlp": run_ambiguity_mlp,
    "vt-cnn2": run_vt_cnn2,
    "cnn-transformer": run_cnn_transformer,
    "extended-frame-cnn": run_extended_frame_cnn,
    "vgg": run_vgg,
    "resnet": run_resnet,
    "cldnn": run_cldnn,
    "mcnet": run_mcnet,
}


def unit_planes(samples: Tensor) -> Tensor:
    planes = torch.view_as_real(samples).mT
    return planes * (2 * planes.square().mean((1, 2), keepdim=True)).rsqrt()


def create_trainer(
    reference: dict[str, np.ndarray], layout: torch.memory_format, compiled: bool
) -> Any:
    """A training step, and the largest relative difference from hfjax's logits."""
    net = Layers(reference, layout)
    forward = NETWORKS[net.config["name"]]
    samples, label = torch.from_numpy(reference["samples"]), torch.tensor(reference["label"]).long()
    logits, expected = forward(net, unit_planes(samples[0])).detach().numpy(), reference["logits"]
    difference = abs(logits - expected).max() / abs(expected - expected.mean(0)).max()
    if not difference < TOLERANCE:
        sys.exit(f"the two versions of {net.config['name']} differ by {difference:.1e}")

    net.training, forward = True, torch.compile(forward) if compiled else forward
    trained = [weight for weight in net.w.values() if weight.requires_grad]
    optimiser = torch.optim.Adam(trained, float(reference["learning_rate"]), fused=True)

    batches = itertools.cycle(zip(samples, label, strict=True))

    def train_step() -> int:
        samples, label = next(batches)
        optimiser.zero_grad()
        functional.cross_entropy(forward(net, unit_planes(samples)), label).backward()
        optimiser.step()
        return len(label)

    return train_step, f"{difference:.0e}"


def main(path: str, mode: str) -> None:
    torch.set_flush_denormal(True)
    reference = dict(np.load(path))
    layouts = torch.channels_last, torch.contiguous_format
    trainers = [create_trainer(reference, layout, mode == "compiled") for layout in layouts]

    def measure_best_time(trainer: Any) -> float:
        times = []
        for _ in range(3):
            start_time = time.process_time()
            trainer[0]()
            times.append(time.process_time() - start_time)
        return min(times)

    serve_requests(*min(trainers, key=measure_best_time), lambda: None)


if __name__ == "__main__":
    main(*sys.argv[1:])
