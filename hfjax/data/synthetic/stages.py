"""The synthesis of long windows as several programs, which run one after another.

One program for a whole catalogue leaves all cores but one idle while it is traced and optimised,
and holds every kernel's intermediate code in memory at once.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from hfjax.backend.concurrent_compile import compile_concurrently
from hfjax.backend.dispatch import get_synthesis_options
from hfjax.backend.mesh import jit_with_options
from hfjax.core.arithmetic import ceil_div
from hfjax.data.batch import Batch
from hfjax.data.config import DataConfig
from hfjax.data.synthetic.scene import Scene, SceneSpec, make_empty_scene, synthesise_scene
from hfjax.data.synthetic.schedule import BatchLayout, Source

# Each stage compiles its own copy of the kernels that groups share.
_MAX_GROUPS_PER_STAGE = 10


class _StagedWindows(NamedTuple):
    """The arrays that each stage passes to the next."""

    scenes: Scene
    specs: SceneSpec
    channel_keys: Array
    label: Int[Array, " count"]
    snr_db: Float[Array, " count"]


def compile_stages(
    config: DataConfig,
    sources: Sequence[Source],
    plan_windows: Callable[..., tuple[BatchLayout, SceneSpec, Array]],
    example_arguments: Sequence[Any],
    thread_count: int,
) -> Callable[..., Batch]:
    """Return a compiled function from the arguments of `plan_windows` to its windows.

    Args:
        config: What the windows contain.
        sources: All of the config's sources.
        plan_windows: Returns the layout, each window's scene, and its key for the channel.
        example_arguments: Arguments of `plan_windows`, which fix their shapes and dtypes.
        thread_count: The number of threads that will call the result at once.
    """

    def start_windows(*arguments: Any) -> _StagedWindows:
        layout, specs, channel_keys = plan_windows(*arguments)
        scenes = jax.vmap(lambda: make_empty_scene(config), axis_size=len(channel_keys))()
        return _StagedWindows(scenes, specs, channel_keys, layout.label, layout.snr_db)

    def fill_scenes(start: int, stop: int, windows: _StagedWindows) -> Scene:
        def fill_scene(inputs: tuple[Scene, SceneSpec]) -> Scene:
            scene, spec = inputs
            stage_spec = spec._replace(source_index=spec.source_index - start)
            return lax.cond(
                (start <= spec.source_index) & (spec.source_index < stop),
                lambda: synthesise_scene(config, sources[start:stop], stage_spec),
                lambda: scene,
            )

        return lax.map(fill_scene, (windows.scenes, windows.specs))

    def apply_channel(windows: _StagedWindows) -> Batch:
        chain = functools.partial(config.chain, count=config.window)
        inputs = windows.channel_keys, windows.scenes.analytic, windows.snr_db
        samples, drawn = lax.map(lambda row: chain(*row), inputs)
        return Batch(samples, windows.label, windows.snr_db, drawn | windows.scenes.drawn)

    # An empty channel's scenes stay as they are planned.
    group_count = sum(source.group is not None for source in sources)
    stage_count = ceil_div(group_count, _MAX_GROUPS_PER_STAGE)
    bounds = np.linspace(0, group_count, stage_count + 1).astype(int).tolist()
    fillers = [functools.partial(fill_scenes, *pair) for pair in itertools.pairwise(bounds)]
    jit_stage = functools.partial(jit_with_options, xla=get_synthesis_options(thread_count))
    planner = jit_stage(start_windows).trace(*example_arguments)
    others = (jit_stage(stage).trace(planner.out_info) for stage in (apply_channel, *fillers))
    run_plan, run_channel, *run_fillers = compile_concurrently(itertools.chain([planner], others))

    def run_stages(*arguments: Any) -> Batch:
        windows = run_plan(*arguments)
        for run_filler in run_fillers:
            windows = windows._replace(scenes=run_filler(windows))
        return run_channel(windows)

    return run_stages
