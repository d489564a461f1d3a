"""Loss functions."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int


def compute_loss(
    logits: Float[ArrayLike, "batch classes"],
    label: Int[ArrayLike, " batch"],
    label_mask: Bool[ArrayLike, "labels classes"],
) -> Float[Array, " batch"]:
    """Return the cross-entropy of each window, in nats.

    Args:
        logits: Logits or log probabilities.
        label: Indices into the rows of `label_mask`.
        label_mask: The classes that are correct for each label, as in `LabelMap.label_mask`. A
            label that names only a protocol is scored on the summed probability of its modes.
    """
    target_logsumexp = jax.nn.logsumexp(logits, 1, where=jnp.asarray(label_mask)[label])
    return jax.nn.logsumexp(logits, 1) - target_logsumexp
