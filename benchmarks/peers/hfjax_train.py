"""hfjax's training as a worker: on one core, or under a changed backend policy."""

import argparse
import dataclasses
import json
import os

from worker import serve_requests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--one-core", action="store_true")
    parser.add_argument("--policy", type=json.loads, default={}, help="fields to change, as JSON")
    args = parser.parse_args()
    if args.one_core:  # Before JAX sizes its thread pool and hfjax counts the cores.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        os.environ.pop("JAX_NUM_CPU_DEVICES", None)

    from hfjax.backend.configure import configure_jax
    from hfjax.backend.dispatch import get_policy, use_policy
    from hfjax.workflows.bench import create_training_stream

    configure_jax()
    if "training_options" in args.policy:
        args.policy["training_options"] = tuple(args.policy["training_options"].items())
    with use_policy(dataclasses.replace(get_policy(), **args.policy)):
        setup, stream = create_training_stream(args.preset, args.overrides)
        serve_requests(stream.__next__, setup, lambda: None)


if __name__ == "__main__":
    main()
