"""The paper's MSC-GRU in PyTorch: channels last, fused Adam, and data already in memory.

On a GPU, each fold's entire step is one CUDA graph, replayed on a stream of its own, and products
may use TensorFloat-32.
"""

import copy
import functools
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from worker import serve_requests

TOLERANCE = 1e-3


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, size: list[int]) -> None:
        super().__init__()
        padding = tuple((kernel - 1 + side % 2) // 2 for side in size)
        self.conv = nn.Conv2d(inputs, outputs, kernel, 2, padding, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x)).add_(self.shortcut(x)).relu_()


class Features(nn.Module):
    """All before the GRU. `torch.compile` takes this as one graph, and cannot take `nn.GRU`."""

    def __init__(self, network: dict[str, Any], window: int) -> None:
        super().__init__()
        self.image = network["rows"], window // network["rows"]
        steps = list(zip([1, *network["widths"]], network["widths"], strict=False))
        sizes = [[-(-side // 2**depth) for side in self.image] for depth in range(len(steps))]
        self.branches = nn.ModuleList(
            nn.Sequential(*(Block(*step, k, size) for step, size in zip(steps, sizes, strict=True)))
            for k in network["kernels"]
        )
        self.count = len(self.branches) * network["widths"][-1]
        self.attention = nn.Linear(self.count, 3 * self.count)

    def forward(self, samples: Tensor) -> Tensor:
        unit = samples * samples.square().mean(1, keepdim=True).rsqrt()
        image = unit.view(-1, *self.image, 1).permute(0, 3, 1, 2)
        x = torch.cat([branch(image).mean((2, 3)) for branch in self.branches], 1)
        query, key, value = self.attention(x).chunk(3, 1)
        return x + ((query[..., None] * key[:, None]).softmax(2) * value[:, None]).sum(2)


class MscGru(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        network = config["network"]
        self.features, self.steps = (
            Features(network, config["data"]["window"]),
            network["gru_steps"],
        )
        inputs, hidden = self.features.count // self.steps, network["gru_hidden"]
        self.gru = nn.GRU(inputs, hidden, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(network["dropout"])
        self.output = nn.Linear(2 * hidden, len(config["data"]["modes"]))

    def forward(self, samples: Tensor) -> Tensor:
        _, final = self.gru(self.features(samples).view(len(samples), self.steps, -1))
        return self.output(self.dropout(torch.cat([*final], 1)))

    def by_hfjax_name(self) -> Iterator[tuple[str, nn.Parameter]]:
        for b, branch in enumerate(self.features.branches):
            for depth, block in enumerate(branch):
                name = f"encoder/branches/{b}/{depth}"
                yield f"{name}/weight", block.conv.weight
                yield f"{name}/shortcut", block.shortcut.weight
                yield f"{name}/norm/scale", block.norm.weight
                yield f"{name}/norm/bias", block.norm.bias
        for name, layer in ("attention/project", self.features.attention), ("output", self.output):
            yield f"{name}/weight", layer.weight
            yield f"{name}/bias", layer.bias
        names = "from_input/weight", "recurrent", "from_input/bias", "candidate_bias"
        for direction, weights in zip(("forward", "backward"), self.gru.all_weights, strict=True):
            yield from (
                (f"gru/{direction}/{name}", w) for name, w in zip(names, weights, strict=True)
            )


def check_same_function(model: MscGru, reference: Mapping[str, np.ndarray]) -> dict:
    """Load hfjax's weights, and compare logits and gradients on one batch."""
    with torch.no_grad():
        for name, parameter in model.by_hfjax_name():
            # hfjax keeps only the last third of the recurrent bias; the rest adds to the input's.
            parameter.zero_()[-len(reference[name]) :] = torch.from_numpy(reference[name])
    size = len(reference["training_logits"])
    samples, label = (torch.from_numpy(reference[name][:size]) for name in ("samples", "label"))
    inference = model.eval()(samples)
    model.train().dropout.eval()
    training = model(samples)
    cross_entropy(training, label.long()).backward()
    model.train()

    def compute_difference(actual: Tensor, name: str) -> float:
        expected = reference[name]
        return float(
            np.abs(actual.detach().numpy()[-len(expected) :] - expected).max()
            / (np.abs(expected).max() + 1e-9)
        )

    differences = {
        "inference logits": compute_difference(inference, "inference_logits"),
        "training logits": compute_difference(training, "training_logits"),
        "gradients": max(
            compute_difference(p.grad, f"gradient/{name}") for name, p in model.by_hfjax_name()
        ),
    }
    if not all(value < TOLERANCE for value in differences.values()):
        sys.exit(f"the two networks differ: {differences}")
    return {name: f"{value:.1e}" for name, value in differences.items()}


def capture_graph(step: Callable[[], None]) -> Callable[[], None]:
    """Capture `step` in a CUDA graph, and return a function that replays it on a new stream."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()

    def replay_graph() -> None:
        with torch.cuda.stream(stream):
            graph.replay()

    return replay_graph


def main(path: str, mode: str, device: str) -> None:
    """`mode` is "eager", "compiled", "graphs" or "compiled graphs"."""
    reference = dict(np.load(path))
    config = json.loads(str(reference["config"]))
    training, on_gpu, uses_graphs = config["training"], device == "cuda", "graphs" in mode
    initial_model = MscGru(config)
    check = check_same_function(initial_model, reference)

    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if on_gpu else "highest")
    torch.set_flush_denormal(True)
    samples = torch.from_numpy(reference["samples"]).to(device)
    label = torch.from_numpy(reference["label"]).to(device).long()

    def create_step() -> Callable[[], None]:
        model = copy.deepcopy(initial_model).to(device, memory_format=torch.channels_last)
        model.gru.flatten_parameters()
        if "compiled" in mode:
            model.features.compile(fullgraph=True)
        optimiser = torch.optim.Adam(
            model.parameters(), training["learning_rate"], fused=True, capturable=uses_graphs
        )

        def train_step() -> None:
            rows = torch.randint(len(samples), (training["batch_size"],), device=device)
            optimiser.zero_grad()
            cross_entropy(model(samples[rows]), label[rows]).backward()
            optimiser.step()

        return train_step

    # Without graphs Python is the limit, so further folds in one process would gain nothing.
    steps = [create_step() for _ in range(training["folds"] if uses_graphs else 1)]
    launches = functools.cache(lambda: [*map(capture_graph, steps)] if uses_graphs else steps)

    def train_folds() -> int:
        for launch in launches():
            launch()
        return len(steps) * training["batch_size"]

    serve_requests(train_folds, check, torch.cuda.synchronize if on_gpu else lambda: None)


if __name__ == "__main__":
    main(*sys.argv[1:])
