"""Train every network on the `radioml` preset at one budget, and compare the runs.

    .venv/bin/python benchmarks/radioml.py [--epochs N] [--runs DIR]

All get the same windows in the same order, and the same optimiser. Run it again to resume.
"""

import argparse
from pathlib import Path

import hfjax
from hfjax.cli.printing import print_table
from hfjax.reporting.tables import format_comparison_table

BASELINES = (
    "mcnet", "vgg", "resnet", "extended-frame-cnn", "cnn-transformer", "vt-cnn2", "vt-cnn2-bn",
    "cldnn",
)  # fmt: skip
# A network that learns nothing at the first rate starts again at the second.
RATES = {"": 0.002, "-slower": 0.0005}
# What each paper measures its own idea against.
ABLATIONS = {
    "cnn-without-transformer": {"name": "cnn-transformer", "layers": 0},
    "frame-not-extended": {"name": "extended-frame-cnn", "extend": False},
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--runs", type=Path, default=Path("runs/radioml"))
    args = parser.parse_args()

    networks = {"msc-gru-iq": {"name": "msc-gru-iq"}}
    networks |= {n: hfjax.load_config(f"radioml-{n}").network.model_dump() for n in BASELINES}
    runs = []
    for name, network in (networks | ABLATIONS).items():
        for suffix, rate in RATES.items():
            training = {"epochs": args.epochs, "learning_rate": rate}
            directory = args.runs / f"{name}{suffix}"
            config = {"extends": "radioml", "network": network, "training": training}
            (fold,) = hfjax.train(config, directory)["folds"]
            print(f"{directory.name}: {fold['accuracy']:.1%}", flush=True)
            if fold["history"][-1]["validation_accuracy"] > 2 / len(fold["classes"]):
                break
        runs.append(directory)
    print_table(
        format_comparison_table(
            hfjax.compare(runs, args.runs / "compare.png", overwrite=True)["runs"]
        )
    )


if __name__ == "__main__":
    main()
