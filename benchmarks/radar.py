"""The radar study: four classifiers, each trained at 10 dB and across SNRs, and scored on the
pulse widths that it was trained on and on narrower ones.

    .venv/bin/python benchmarks/radar.py [--runs DIR]

Run it again to resume.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import hfjax
from hfjax.cli.printing import print_table
from hfjax.nn.preprocessing import normalise_power

CODES = 23
# The paper's training set has 1,000 pulses of each code. The networks get endless ones.
TRAINING_WINDOWS, TEST_WINDOWS = 1000 * CODES, 220 * CODES
TRAINING_SNRS = {"10 dB": [10], "-10 to 10 dB": hfjax.load_config("radar").training.snr_db}


def collect_windows(preset: str, seed: int, count: int, **data: object) -> hfjax.Batch:
    source = hfjax.dataset(preset, seed, overrides={"data": data} if data else ())
    return jax.tree.map(lambda *parts: np.concatenate(parts), *source.batches(20 * CODES, count))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--runs", type=Path, default=Path("runs/radar"))
    args = parser.parse_args()

    network = hfjax.load_config("radar-mlp").network
    extract = jax.jit(lambda samples: network.compute_features(normalise_power(samples)))

    def compute_features(samples: np.ndarray) -> np.ndarray:
        return np.concatenate([extract(part).T for part in samples.reshape(-1, 2 * CODES, 1024)])

    standard, narrow = (
        collect_windows(preset, 4242, TEST_WINDOWS) for preset in ("radar", "radar-narrow")
    )
    rows = [("", "trained at", "mean F1", "at -10 dB", "at 0 dB", "above 0 dB", "F1, narrower")]

    def add_row(name: str, trained_at: str, predictions: list[np.ndarray]) -> None:
        is_correct, snr_db = predictions[0] == standard.label, standard.snr_db
        f1 = [
            f"{f1_score(test.label, predicted, average='macro'):.4f}"
            for test, predicted in zip((standard, narrow), predictions, strict=True)
        ]
        accuracies = [
            f"{is_correct[mask].mean():.1%}" for mask in (snr_db == -10, snr_db == 0, snr_db > 0)
        ]
        rows.append((name, trained_at, f1[0], *accuracies, f1[1]))
        print(*rows[-1], sep="  ", flush=True)

    test_features = [compute_features(test.samples) for test in (standard, narrow)]
    for trained_at, snr_db in reversed(TRAINING_SNRS.items()):
        for preset in "radar", "radar-mlp":
            # Early stopping must not see the SNRs that training is kept from.
            overrides = {"training.snr_db": snr_db, "training.min_snr_db": min(snr_db)}
            directory = args.runs / f"{preset}-from-{min(snr_db):g}-db"
            hfjax.train(preset, directory, overrides=overrides)
            model = hfjax.load(directory)
            predictions = [
                model.probabilities(test.samples).argmax(1) for test in (standard, narrow)
            ]
            add_row(model.network.config.name, trained_at, predictions)
        training = collect_windows("radar", 1, TRAINING_WINDOWS, snr_db=snr_db)
        training_features = compute_features(training.samples)
        for name, classifier in ("Fisher", LinearDiscriminantAnalysis()), ("SVM", SVC(C=10)):
            fitted = make_pipeline(StandardScaler(), classifier).fit(
                training_features, training.label
            )
            add_row(name, trained_at, [*map(fitted.predict, test_features)])
    print()
    print_table(rows)


if __name__ == "__main__":
    main()
