"""How well `teach` learns real signals that are outside the catalogue.

    .venv/bin/python benchmarks/teach.py CATALOGUE_DIRECTORY [--model MODEL]

The directory has labels.csv (file, start_s, end_s, protocol) and protocols.csv (label, protocol,
required). Each recording of 20 s or more whose label is not in protocols.csv is taught, on its own,
from its first 10 s of labelled time. The rest is moved by 200 to 400 Hz and given white noise, at
each SNR in 3 kHz. A recording's prediction is the protocol that `classify` gives most of its
labelled time; noise wins only above 80%. The last line printed is the summary, as JSON.
"""

import argparse
import csv
import hashlib
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import fft, special

import hfjax
from hfjax.inference.runtime import Runtime
from hfjax.models.output_layer import get_output_layer
from hfjax.recordings.reader import open_recording
from hfjax.teaching.sources import read_clips
from hfjax.teaching.teacher import Teacher
from hfjax.workflows.replay import load_replay_set, serve_embeddings

NAME = "new-mode"
RATE_HZ, MIN_DURATION_S, CLIP_S = 8000, 20, 10
SNRS_DB, SHIFT_HZ, CHANNEL_CENTRE_HZ = (10, 0), (200, 400), 1800
# A class that no window gives this probability cannot change a recording's prediction.
MIN_PROBABILITY = 0.01


@dataclass
class Example:
    """A recording, with its windows' embeddings by their digests. Teaching changes none."""

    label: str
    samples: np.ndarray
    spans_s: list[tuple[float, float]]
    embeddings: dict[bytes, np.ndarray] = field(default_factory=dict)


class CachedClassifier:
    """`model`, computed from the cached embeddings of one example."""

    def __init__(self, model: hfjax.Model, runtime: Runtime, example: Example) -> None:
        self.card, self._layer = model.card, get_output_layer(model)
        self._embed = (
            runtime.hop_log_probabilities if self.card.hop_count else runtime.log_probabilities
        )
        self._cache = example.embeddings

    def log_probabilities(self, windows: np.ndarray) -> np.ndarray:
        keys = [hashlib.sha1(window.tobytes()).digest() for window in windows]
        if not self._cache.keys() >= set(keys):
            outputs = self._embed(windows)
            self._cache.update(zip(keys, outputs[..., :-1] - outputs[..., -1:], strict=True))
        return self.classify_embeddings([self._cache[key] for key in keys])

    hop_log_probabilities = log_probabilities

    def classify_embeddings(self, embeddings: list[np.ndarray]) -> np.ndarray:
        return special.log_softmax(self._layer.compute_logits(np.array(embeddings)), axis=-1)


def read_examples(directory: Path) -> tuple[list[Example], list[Example]]:
    """Return the recordings of the catalogue's protocols, and the long ones outside it."""

    def read_rows(name: str) -> list[dict[str, str]]:
        return list(csv.DictReader((directory / name).read_text().splitlines()))

    catalogue, spans_s = (
        {row["label"]: row for row in read_rows("protocols.csv")},
        defaultdict(list),
    )
    for row in read_rows("labels.csv"):
        spans_s[row["file"], row["protocol"]].append((float(row["start_s"]), float(row["end_s"])))
    known, unseen = [], []
    for (file, label), spans in sorted(spans_s.items()):
        segments = open_recording(directory / file).read_segments(hfjax.Sampling(RATE_HZ))
        samples = np.concatenate([block for segment in segments for block in segment.blocks])
        if label not in catalogue and len(samples) >= MIN_DURATION_S * RATE_HZ:
            unseen.append(Example(label, samples, spans))
        elif label in catalogue and catalogue[label]["required"] == "1":
            known.append(Example(catalogue[label]["protocol"], samples, spans))
    return known, unseen


def split_example(example: Example, rng: np.random.Generator) -> tuple[np.ndarray, list[Example]]:
    """Return the clip to teach from, and the rest, retuned, at each of `SNRS_DB`."""
    spans = np.rint(np.multiply(example.spans_s, RATE_HZ)).astype(int)
    labelled = np.concatenate([example.samples[start:end] for start, end in spans])
    clip, rest = np.split(labelled, [CLIP_S * RATE_HZ])
    spectrum = fft.rfft(rest)
    frequencies_hz = fft.rfftfreq(len(rest), 1 / RATE_HZ)
    # Towards the middle, so that the signal stays in the channel.
    centre_hz = np.average(frequencies_hz, weights=abs(spectrum) ** 2)
    shift_hz = np.sign(CHANNEL_CENTRE_HZ - centre_hz) * rng.uniform(*SHIFT_HZ)
    is_in_channel = abs(frequencies_hz + shift_hz - RATE_HZ / 4) < RATE_HZ / 4
    shifted = fft.irfft(np.roll(spectrum * is_in_channel, round(shift_hz * len(rest) / RATE_HZ)))
    noise = rng.normal(0, shifted.std() * (RATE_HZ / 2 / 3000) ** 0.5, len(shifted))
    spans_s = [(0.0, len(shifted) / RATE_HZ)]
    return clip, [
        Example(example.label, shifted + noise * 10 ** (-db / 20), spans_s) for db in SNRS_DB
    ]


def predict_protocol(model: hfjax.Model, runtime: Runtime, example: Example) -> tuple[str, float]:
    """Return the example's protocol, and the fraction of its labelled time that is `NAME`."""
    seconds: Counter[str] = Counter()
    classifier = CachedClassifier(model, runtime, example)
    for segment in hfjax.classify(example.samples, classifier, rate_hz=RATE_HZ):
        for start_s, end_s in example.spans_s:
            overlap_s = min(end_s, segment.end_s) - max(start_s, segment.start_s)
            seconds[segment.protocol] += max(overlap_s, 0)
    total_s = seconds.total()
    is_noise = seconds.pop("noise", 0) > 0.8 * total_s
    return "noise" if is_noise else seconds.most_common(1)[0][0], seconds[NAME] / total_s


def is_found_by_scan(model: hfjax.Model, runtime: Runtime, example: Example) -> bool:
    """Return whether `NAME` has the most energy in the records of `scan`, which lists spurs too."""
    classifier = CachedClassifier(model, runtime, Example(example.label, example.samples, []))
    energies: Counter[str] = Counter({"noise": 0})
    for record in hfjax.scan(example.samples, classifier, rate_hz=RATE_HZ):
        energies[record.protocol] += (record.end_s - record.start_s) * 10 ** (record.snr_db / 10)
    return energies.most_common(1)[0][0] == NAME


def update_predictions(
    model: hfjax.Model, runtime: Runtime, examples: list[Example], before: list[str]
) -> list[str]:
    """Return the taught `model`'s predictions, given its parent's."""
    predictions = list(before)
    for index, example in enumerate(examples):
        classifier = CachedClassifier(model, runtime, example)
        log_probabilities = classifier.classify_embeddings(list(example.embeddings.values()))
        if log_probabilities[..., -1].max() > np.log(MIN_PROBABILITY):
            predictions[index] = predict_protocol(model, runtime, example)[0]
    return predictions


def score_catalogue(examples: list[Example], predictions: list[str]) -> float:
    """Return the accuracy, with each protocol counting equally."""
    results = defaultdict(list)
    for example, predicted in zip(examples, predictions, strict=True):
        results[example.label].append(predicted == example.label)
    return float(np.mean([np.mean(values) for values in results.values()]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", default="field")
    args = parser.parse_args()

    parent = hfjax.load(args.model)
    runtime, rng = serve_embeddings(parent), np.random.default_rng(0)
    teacher = Teacher(parent, runtime, load_replay_set(parent, runtime, progress=True))
    known, unseen = read_examples(args.directory)
    clips, tests = zip(*(split_example(example, rng) for example in unseen), strict=True)
    others = [versions[0] for versions in tests]
    known_before, others_before = (
        [predict_protocol(parent, runtime, example)[0] for example in examples]
        for examples in (known, others)
    )
    accuracy_before, results = score_catalogue(known, known_before), defaultdict(list)

    for clip, versions in zip(clips, tests, strict=True):
        recording = open_recording(clip, rate_hz=RATE_HZ)
        model, report = teacher.teach_class(NAME, read_clips(recording, NAME, parent.card.sampling))
        label, notes = versions[0].label, []
        for snr_db, example in zip(SNRS_DB, versions, strict=True):
            predicted, fraction = predict_protocol(model, runtime, example)
            results[f"recognised_at_{snr_db}_db"].append(predicted == NAME)
            results[f"time_recognised_at_{snr_db}_db"].append(fraction)
            notes.append(f"{snr_db} dB: {predicted} ({fraction:.0%})")
        is_scanned = is_found_by_scan(model, runtime, versions[0])
        results[f"scanned_at_{SNRS_DB[0]}_db"].append(is_scanned)
        notes.append(f"scan: {is_scanned}")
        known_after = update_predictions(model, runtime, known, known_before)
        results["catalogue_drop"].append(accuracy_before - score_catalogue(known, known_after))
        retention = report["retention"]
        results["synthetic_drop"].append(retention["accuracy_before"] - retention["accuracy_after"])
        others_after = update_predictions(model, runtime, others, others_before)
        pairs = zip(others, others_after, strict=True)
        results["other_unseen_misnamed"] += [name == NAME for x, name in pairs if x.label != label]
        taken = [
            x.label
            for x, name in zip(known + others, known_after + others_after, strict=True)
            if name == NAME and x.label != label
        ]
        print(
            f"{label:14}",
            *notes,
            f"takes {taken}",
            f"collides {[*retention['collisions']]}",
            sep="  ",
            flush=True,
        )

    summary = {"recordings": len(unseen), "catalogue_before": accuracy_before}
    summary |= {name: np.mean(values) for name, values in results.items()}
    summary["max_catalogue_drop"] = max(results["catalogue_drop"])
    print(json.dumps({name: round(value, 4) for name, value in summary.items()}))


if __name__ == "__main__":
    main()
