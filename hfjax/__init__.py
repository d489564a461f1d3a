"""Shortwave radio protocol recognition in JAX.

Names load on first use, so that `import hfjax` and `hfjax --help` do not wait for JAX. Loading one
configures nothing: JAX's process-wide settings change when a function that computes is called.
"""

import importlib
from typing import TYPE_CHECKING

_EXPORTS = {
    "backend.cluster": ["join_hosts"],
    "channel.chain": ["register_impairment"],
    "channel.impairment": ["Impairment", "Range"],
    "config.experiment": ["load_config"],
    "core.errors": ["UserError"],
    "core.types": ["Sampling", "Segment", "SignalRecord"],
    "data.batch": ["Batch", "Task"],
    "dsp.window": ["Window"],
    "evaluation.records": [
        "Comparison",
        "DetectionMetrics",
        "EvaluationMetrics",
        "Metrics",
        "RunMetrics",
        "TeachingReport",
    ],
    "inference.recogniser": ["Recogniser"],
    "live.clip_format": ["confirm"],
    "live.events": ["SignalEvent"],
    "models.model_file": ["Model"],
    "models.network": ["NetworkConfig"],
    "models.registry": ["register_network"],
    "waveforms": ["Waveform", "list_protocols", "register_protocol", "register_waveform"],
    "workflows.bench": ["bench_synth", "bench_train"],
    "workflows.classify": ["classify"],
    "workflows.compare": ["compare"],
    "workflows.dataset": ["Dataset", "dataset", "generate"],
    "workflows.detection": ["evaluate_detection"],
    "workflows.evaluate": ["evaluate"],
    "workflows.gallery": ["gallery"],
    "workflows.latency": ["bench_latency"],
    "workflows.listen": ["listen"],
    "workflows.models": ["export", "load"],
    "workflows.names": ["names"],
    "workflows.reproduce": ["reproduce"],
    "workflows.scan": ["scan"],
    "workflows.scenes": ["SceneDataset", "scene_dataset"],
    "workflows.serve": ["serve"],
    "workflows.synth": ["synth", "transmission"],
    "workflows.teach": ["teach"],
    "workflows.train": ["train"],
    "workflows.view": ["view"],
}
_MODULE_BY_NAME = {name: module for module, exported in _EXPORTS.items() for name in exported}

# Type checkers see these imports and no `__getattr__`, so they report a misspelt name.
if TYPE_CHECKING:
    from hfjax.backend.cluster import join_hosts as join_hosts
    from hfjax.channel.chain import register_impairment as register_impairment
    from hfjax.channel.impairment import Impairment as Impairment
    from hfjax.channel.impairment import Range as Range
    from hfjax.config.experiment import load_config as load_config
    from hfjax.core.errors import UserError as UserError
    from hfjax.core.types import Sampling as Sampling
    from hfjax.core.types import Segment as Segment
    from hfjax.core.types import SignalRecord as SignalRecord
    from hfjax.data.batch import Batch as Batch
    from hfjax.data.batch import Task as Task
    from hfjax.dsp.window import Window as Window
    from hfjax.evaluation.records import Comparison as Comparison
    from hfjax.evaluation.records import DetectionMetrics as DetectionMetrics
    from hfjax.evaluation.records import EvaluationMetrics as EvaluationMetrics
    from hfjax.evaluation.records import Metrics as Metrics
    from hfjax.evaluation.records import RunMetrics as RunMetrics
    from hfjax.evaluation.records import TeachingReport as TeachingReport
    from hfjax.inference.recogniser import Recogniser as Recogniser
    from hfjax.live.clip_format import confirm as confirm
    from hfjax.live.events import SignalEvent as SignalEvent
    from hfjax.models.model_file import Model as Model
    from hfjax.models.network import NetworkConfig as NetworkConfig
    from hfjax.models.registry import register_network as register_network
    from hfjax.waveforms import Waveform as Waveform
    from hfjax.waveforms import list_protocols as list_protocols
    from hfjax.waveforms import register_protocol as register_protocol
    from hfjax.waveforms import register_waveform as register_waveform
    from hfjax.workflows.bench import bench_synth as bench_synth
    from hfjax.workflows.bench import bench_train as bench_train
    from hfjax.workflows.classify import classify as classify
    from hfjax.workflows.compare import compare as compare
    from hfjax.workflows.dataset import Dataset as Dataset
    from hfjax.workflows.dataset import dataset as dataset
    from hfjax.workflows.dataset import generate as generate
    from hfjax.workflows.detection import evaluate_detection as evaluate_detection
    from hfjax.workflows.evaluate import evaluate as evaluate
    from hfjax.workflows.gallery import gallery as gallery
    from hfjax.workflows.latency import bench_latency as bench_latency
    from hfjax.workflows.listen import listen as listen
    from hfjax.workflows.models import export as export
    from hfjax.workflows.models import load as load
    from hfjax.workflows.names import names as names
    from hfjax.workflows.reproduce import reproduce as reproduce
    from hfjax.workflows.scan import scan as scan
    from hfjax.workflows.scenes import SceneDataset as SceneDataset
    from hfjax.workflows.scenes import scene_dataset as scene_dataset
    from hfjax.workflows.serve import serve as serve
    from hfjax.workflows.synth import synth as synth
    from hfjax.workflows.synth import transmission as transmission
    from hfjax.workflows.teach import teach as teach
    from hfjax.workflows.train import train as train
    from hfjax.workflows.view import view as view
else:
    __all__ = sorted(_MODULE_BY_NAME)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'hfjax' has no attribute {name!r}")
        return getattr(importlib.import_module(f"hfjax.{_MODULE_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
