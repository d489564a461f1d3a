"""Everything that can be selected by name."""

from hfjax.channel.chain import IMPAIRMENTS
from hfjax.channel.fading import CONDITIONS
from hfjax.config.loader import PRESETS
from hfjax.models.registry import NETWORKS
from hfjax.waveforms import MODES, PROTOCOLS
from hfjax.workflows.models import SHIPPED


def names() -> dict[str, list[str]]:
    """Return the protocols, modes, channels, impairments, networks, presets and shipped models."""
    registries = PROTOCOLS, MODES, CONDITIONS, IMPAIRMENTS, NETWORKS, PRESETS, SHIPPED
    return {f"{registry.kind}s": list(registry) for registry in registries}
