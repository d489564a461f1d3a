"""What an accelerator would compile, checked without one."""

import re

import jax
import jaxtyping
import numpy as np
import pytest

import hfjax
from hfjax.backend.dispatch import CPU_POLICY, use_policy
from hfjax.config.loader import has_scenes
from hfjax.training.executor import Assignment


def list_distinct_presets():
    """Presets that add a network, or a channel and set of modes, with their `data` overrides."""
    presets, covered = [], set()
    for name in sorted(hfjax.names()["presets"], key=len):
        if has_scenes(name):
            continue
        config = hfjax.load_config(name)
        synthesis = config.data.modes, *config.data.channel
        parts = {config.network.name, synthesis}
        # These take 30 s each to trace, and `field` has the same synthesis.
        if not parts <= covered and not name.startswith("field-"):
            # Modes that an earlier preset lowers are not traced again.
            data = {"modes": config.data.modes[:2]} if synthesis in covered else {}
            presets.append(pytest.param(name, data, id=name))
            covered |= parts
    return presets


@pytest.fixture
def lower_chunk(create_trainer, monkeypatch):
    # Checking shapes here would double the time, and other tests do it.
    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)

    def lower_chunk(preset, policy, platforms=("cuda",), data=(), **training):
        overrides = {"training": {"endless": True} | training, "parallel.devices": 1}
        overrides["data"] = dict(data)
        with use_policy(policy):
            trainer = create_trainer(preset, overrides)
            shapes = jax.eval_shape(trainer.initialise_fold, np.uint32(0), 0)
            states = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct((trainer.config.folds, *x.shape), x.dtype), shapes
            )
            arguments = trainer.executor.get_arguments(states, [Assignment(0, 0, 1)])
            traced = trainer.executor.program.trace(*arguments)
            return trainer, traced.lower(lowering_platforms=platforms).as_text()

    return lower_chunk


@pytest.mark.parametrize(("preset", "data"), list_distinct_presets())
def test_chunk_lowers_for_cuda_and_tpu_without_callbacks(
    preset, data, lower_chunk, accelerator_policy
):
    _, program = lower_chunk(preset, accelerator_policy, ("cuda", "tpu"), data, folds=1)
    assert "dot_general" in program
    assert "callback" not in program and "inlineable" not in program


def test_accelerator_chunk_has_the_intended_structure(lower_chunk, accelerator_policy):
    trainer, program = lower_chunk("paper-modulation", accelerator_policy)
    assert trainer.layout.mapping == "vmap" and trainer.layout.chunk == (10, 25)
    # All five folds' windows for 25 steps are one array.
    assert "tensor<25x5x128x1000xf32>" in program
    # The parameters, statistics, Adam's count and moments, dropout key and step.
    assert len(re.findall(r"tf.aliasing_output|jax.buffer_donor", program)) == 7
    assert "stablehlo.convolution" in program
    conditions = re.findall(r"cond \{\n(.*?)\} do \{", program, re.DOTALL)
    assert len(conditions) >= 2
    for condition in conditions:  # A counter against a constant: the trip count is static.
        operations = re.findall(r"stablehlo\.(\w+)", condition)
        assert operations == ["constant", "compare", "return"]
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", program)
    assert products and all("HIGHEST" in product for product in products)


def test_cpu_chunk_keeps_fusion_barriers(small_config, lower_chunk):
    trainer, program = lower_chunk(small_config, CPU_POLICY, ("cpu",))
    assert trainer.layout.mapping == "turns" and "inlineable" in program
    assert "stablehlo.convolution" not in program


def test_tensorfloat32_applies_to_the_network_only(small_config, lower_chunk, accelerator_policy):
    _, program = lower_chunk(small_config, accelerator_policy, precision="tensorfloat32")
    assert "[HIGH, HIGH]" in program and "[HIGHEST, HIGHEST]" in program
