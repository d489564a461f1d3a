"""A batch that is sharded between devices. Each function is trivial where it is not sharded."""

from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import ArrayLike, Int

SHARD_AXIS = "shard"


def get_shard_count() -> int:
    """Return the number of devices that the batch being traced is sharded between."""
    try:
        return lax.axis_size(SHARD_AXIS)
    except NameError:
        return 1


def get_local_shard(batch_size: int) -> tuple[Int[ArrayLike, ""], int]:
    """Return the offset and the size of this device's shard of a batch of `batch_size`."""
    shard_size = batch_size // get_shard_count()
    offset = 0 if shard_size == batch_size else lax.axis_index(SHARD_AXIS) * shard_size
    return offset, shard_size


def average_over_shards[Arrays](arrays: Arrays) -> Arrays:
    """Return the mean of a pytree of `arrays` over the shards of the batch."""
    if get_shard_count() == 1:
        return arrays
    # As one message, since each costs a round trip however small it is.
    flat, unflatten = ravel_pytree(arrays)
    return unflatten(lax.pmean(flat, SHARD_AXIS))
