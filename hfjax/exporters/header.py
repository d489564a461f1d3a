"""The header of an exported model."""

import dataclasses
import json

from hfjax.inference.runtime import FORMAT, VERSION
from hfjax.models.model_file import Model


def format_header(model: Model, source_digest: str | None) -> str:
    """Return the header as JSON. `source_digest` is the SHA-256 of the model file, if any."""
    return json.dumps(
        {
            "format": FORMAT,
            "version": VERSION,
            "network": model.network.config.name,
            "source": source_digest,
            "card": dataclasses.asdict(model.card),
        }
    )
