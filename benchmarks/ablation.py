"""Where the gain over the paper comes from, and what alignment was worth.

    .venv/bin/python benchmarks/ablation.py [--runs DIR]

Run it again to resume.
"""

import argparse
from pathlib import Path

import hfjax
from hfjax.cli.printing import print_table
from hfjax.reporting.tables import format_threshold

ONE_FOLD = {"training.folds": 1}
# Directory: (preset, overrides). Those named after a preset are the runs of scripts/rebuild_models.
RUNS = {
    "paper-modulation": ("paper-modulation", {}),
    "paper-network-endless": ("best-modulation", {"network.name": "msc-gru"} | ONE_FOLD),
    "1d-network-fixed": ("paper-modulation", {"network.name": "msc-gru-1d"}),
    "1d-network-no-gru": (
        "best-modulation",
        {"network.gru_hidden": 0, "network.attention": 0} | ONE_FOLD,
    ),
    "best-modulation": ("best-modulation", {}),
    "paper-network-blind": ("blind", {"network.name": "msc-gru"} | ONE_FOLD),
    "blind": ("blind", {}),
}
SNRS = "-8", "0", "10", "20"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    runs = parser.parse_args().runs
    rows = [("Run", "Weights", "All SNRs", *(f"{snr} dB" for snr in SNRS), "90% at")]
    for name, (preset, overrides) in RUNS.items():
        metrics = hfjax.train(preset, runs / name, overrides=overrides)
        accuracies = metrics["accuracy"], *map(metrics["accuracy_by_snr"].get, SNRS)
        parameter_count = metrics["folds"][0]["parameters"]
        rows.append(
            (
                name,
                f"{parameter_count:,}",
                *(f"{x:.1%}" for x in accuracies),
                format_threshold(metrics),
            )
        )
    print_table(rows)


if __name__ == "__main__":
    main()
