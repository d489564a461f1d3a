"""Fitting one class's row of the output layer, with the other rows fixed."""

import numpy as np
from jaxtyping import Float
from scipy import optimize, special

from hfjax.models.output_layer import OutputLayer

# The weight of all the new class's examples together, where all the others' have 1. That is the
# prior of about four of the default model's protocols, or of the average one of few.
_MIN_POSITIVE_WEIGHT = 1 / 32
_L2_PENALTY = 1e-3
_MAX_ITERATIONS = 200


def fit_output_row(
    layer: OutputLayer,
    positives: Float[np.ndarray, "p width"],
    negatives: Float[np.ndarray, "n width"],
) -> tuple[Float[np.ndarray, " width"], float]:
    """Return the weights and the bias of a class to add to `layer`.

    With the other logits fixed, softmax cross-entropy is a logistic regression whose offset is
    their log-sum-exp. It is convex, and leaves the old classes' ratios as they were.

    Args:
        layer: The rows of the other classes.
        positives: Embeddings of the new class.
        negatives: Embeddings of anything else.
    """
    embeddings = np.concatenate([positives, negatives])
    is_positive = np.arange(len(embeddings)) < len(positives)
    positive_weight = max(_MIN_POSITIVE_WEIGHT, 1 / len(layer.bias))
    weights = np.where(is_positive, positive_weight / len(positives), 1 / len(negatives))
    # Adding one vector to every row changes no probability, so the penalty must not depend on it.
    mean_row = layer.weight.mean(0)
    offsets = embeddings @ mean_row - special.logsumexp(layer.compute_logits(embeddings), axis=1)
    mean, deviation = negatives.mean(0), np.sqrt(negatives.var(0).mean()) + 1e-12
    inputs = np.column_stack([(embeddings - mean) / deviation, np.ones(len(embeddings))])
    penalties = np.append(np.full(len(mean), _L2_PENALTY), 0)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = inputs @ parameters + offsets
        loss = weights @ (np.logaddexp(0, log_odds) - is_positive * log_odds)
        gradient = (weights * (special.expit(log_odds) - is_positive)) @ inputs
        return loss + penalties @ parameters**2 / 2, gradient + penalties * parameters

    options = {"maxiter": _MAX_ITERATIONS}
    initial = np.zeros(len(penalties))
    fitted = optimize.minimize(
        compute_loss, initial, method="L-BFGS-B", jac=True, options=options
    ).x
    row = fitted[:-1] / deviation
    return mean_row + row, float(fitted[-1] - mean @ row)
