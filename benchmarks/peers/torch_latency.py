"""One window at a time through the paper's MSC-GRU: in PyTorch, or exported to ONNX Runtime."""

import contextlib
import json
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch_train import TOLERANCE, MscGru, check_same_function
from worker import serve_requests

Inference = Callable[[], object]


def prepare_eager(model: MscGru, window: np.ndarray, layout: str) -> Inference:
    model.to(memory_format=torch.channels_last if layout == "last" else torch.contiguous_format)
    samples = torch.from_numpy(window)
    return lambda: model(samples)


def prepare_exported(model: MscGru, window: np.ndarray, exporter: str) -> Inference:
    """At a fixed batch of one, with every optimisation, and buffers bound ahead of time."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    with tempfile.TemporaryDirectory() as temporary_directory, contextlib.redirect_stdout(None):
        path, samples = Path(temporary_directory) / "model.onnx", (torch.from_numpy(window),)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model, samples, path, dynamo=exporter == "dynamo")
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    logits, binding = np.empty((1, model.output.out_features), "f"), session.io_binding()
    as_value = onnxruntime.OrtValue.ortvalue_from_numpy
    binding.bind_ortvalue_input(session.get_inputs()[0].name, as_value(window))
    binding.bind_ortvalue_output(session.get_outputs()[0].name, as_value(logits))

    def run_inference() -> np.ndarray:
        session.run_with_iobinding(binding)
        return logits

    return run_inference


def main(path: str, peer: str, variant: str) -> None:
    reference = dict(np.load(path))
    model = MscGru(json.loads(str(reference["config"])))
    check_same_function(model, reference)
    # That check took a training step, which moved the running statistics.
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.reset_running_stats()
    torch.set_flush_denormal(True)
    window, expected = reference["samples"][:1], reference["inference_logits"][:1]
    run_inference = {"torch": prepare_eager, "onnxruntime": prepare_exported}[peer](
        model.eval(), window, variant
    )

    def run_step() -> int:
        run_inference()
        return 1

    with torch.inference_mode():
        difference = np.abs(np.asarray(run_inference()) - expected).max() / np.abs(expected).max()
        if not difference < TOLERANCE:
            sys.exit(f"the two networks differ by {difference:.1e}")
        serve_requests(run_step, f"{difference:.1e}", lambda: None)


if __name__ == "__main__":
    main(*sys.argv[1:])
