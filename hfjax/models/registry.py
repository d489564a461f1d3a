"""The networks by name."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from hfjax.core.base_config import parse_config
from hfjax.core.registry import Registry
from hfjax.inference.model_card import Preprocessing
from hfjax.models import zoom
from hfjax.models.baselines import (
    ambiguity,
    cldnn,
    cnn_transformer,
    extended_frame,
    mcnet,
    resnet,
    vgg,
    vt_cnn2,
)
from hfjax.models.msc_gru import differential_phase, filterbank, paper, spectrogram_network
from hfjax.models.network import NetworkConfig

NETWORKS = Registry[type[NetworkConfig]](
    "network",
    {
        "cnn": paper.CnnConfig,
        "multiscale-cnn": paper.MultiscaleCnnConfig,
        "msc-gru": paper.MscGruConfig,
        "msc-gru-1d": filterbank.MscGru1dConfig,
        "msc-gru-field": spectrogram_network.MscGruFieldConfig,
        "msc-gru-iq": differential_phase.MscGruIqConfig,
        "zoom": zoom.ZoomConfig,
        "vt-cnn2": vt_cnn2.VtCnn2Config,
        "cnn-transformer": cnn_transformer.CnnTransformerConfig,
        "extended-frame-cnn": extended_frame.ExtendedFrameConfig,
        "vgg": vgg.VggConfig,
        "resnet": resnet.ResnetConfig,
        "cldnn": cldnn.CldnnConfig,
        "mcnet": mcnet.McnetConfig,
        "ambiguity-mlp": ambiguity.AmbiguityMlpConfig,
        "ambiguity-cnn": ambiguity.AmbiguityCnnConfig,
    },
)


def register_network(name: str, config: type[NetworkConfig]) -> None:
    """Make a network available to configs.

    Args:
        name: The value of `network.name` that selects it.
        config: A subclass of `NetworkConfig`, whose `build` returns the module.

    Raises:
        UserError: If `name` is taken.
    """
    NETWORKS.register(name, config)


def get_version_1_preprocessing(config: NetworkConfig) -> Preprocessing:
    """Return the scaling that a network had in version-1 models and runs.

    Their headers all say "unit-power", but only the built-in modules applied it.
    """
    return "unit-power" if config.build.__module__.startswith("hfjax.") else "none"


def _parse_network(value: Any) -> Any:
    if isinstance(value, str):
        value = {"name": value}
    if not isinstance(value, dict):
        return value
    value = {"name": "msc-gru"} | value
    return parse_config(NETWORKS[str(value["name"])], value)


AnyNetwork = Annotated[SerializeAsAny[NetworkConfig], BeforeValidator(_parse_network)]
