"""Train hfjax's network and our reconstruction of Scholl's ResNet on the `panoradio` preset.

    .venv/bin/python benchmarks/panoradio.py [--epochs N] [--runs DIR]

Both get the same windows in the same order, and the same optimiser. An epoch is 172,800 new
windows, and takes the ResNet about 80 minutes on one core. Run it again to resume.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

import hfjax

PRESETS = "panoradio", "panoradio-resnet"
TRAINING = {"batch_size": 72, "steps_per_epoch": 2400, "optimiser": "muon"}


def count_flops(model: hfjax.Model) -> float:
    """Return XLA's count for one window, FFTs included. A loop's body counts once, which leaves
    out 0.2 million of a GRU's."""
    window = np.zeros((1, model.task.window), np.complex64)
    return jax.jit(model.network.logits).lower(model.weights, window).cost_analysis()["flops"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--runs", type=Path, default=Path("runs/panoradio"))
    args = parser.parse_args()

    print("| Preset | Parameters | MFLOPs a window | Accuracy | With SNR in 6 kHz |")
    print("|---" * 5 + "|")
    for preset in PRESETS:
        directory = args.runs / preset
        config = {"extends": preset, "training": TRAINING | {"epochs": args.epochs}}
        (fold,) = hfjax.train(config, directory)["folds"]
        model = hfjax.load(directory)
        overrides = {"data.snr_bandwidth_hz": 6000}
        full_band = hfjax.evaluate(model, windows=14_400, overrides=overrides)
        print(
            f"| `{preset}` | {model.network.parameter_count:,} | {count_flops(model) / 1e6:.0f} "
            f"| {fold['accuracy']:.1%} | {full_band['accuracy']:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
