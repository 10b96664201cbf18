"""Kernel ridge regression with groups left out in closed form, and the weights of the cues in its kernel."""

import math

import numpy as np
from scipy import linalg, optimize

from sact_mm.classify.clips.calibration import softmax
from sact_mm.classify.events.context import IS_NEAR
from sact_mm.classify.events.step_model import SCALE, kernel

# The regulariser for a step of average weight, before the examples have had their say.
RIDGE = 0.3
# In weighing the cues, each mark counts as this many observations against a standard normal prior on the logarithm
# of each weight. One was too cautious where classes differ in fine detail only.
TRUST = 3.0
# Bounds on those logarithms. The distant past can tell a few marks apart by chance, so it may not gain much.
CUE_BOUNDS, NEAR_BOUNDS, PAST_BOUNDS, RIDGE_BOUNDS = (-2, 2), (-0.5, 2), (-2, 0.3), (-2, 1)
# The weights hardly move after this many evaluations of the loss.
EVALUATIONS = 6


def regularised_inverse(likeness: np.ndarray, weights: np.ndarray, ridge: float) -> np.ndarray:
    """Return the matrix that takes the rows' targets to their coefficients. A row of almost no weight is ignored."""
    matrix = likeness + np.diag(ridge / weights).astype(likeness.dtype)
    upper = linalg.lapack.get_lapack_funcs("potri", [matrix])(linalg.cholesky(matrix, check_finite=False))[0]
    return upper + np.triu(upper, 1).T


def members_of(groups: np.ndarray) -> dict[int, np.ndarray]:
    """Return the positions that each group has."""
    order = np.argsort(groups, kind="stable")
    names, starts = np.unique(groups[order], return_index=True)
    return dict(zip(names.tolist(), np.split(order, starts[1:]), strict=True))


def left_out(
    likeness: np.ndarray, inverse: np.ndarray, targets: np.ndarray, groups: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return each step's outputs from a fit without its own group.

    Args:
        likeness: The kernel ``(step, row)``.
        groups: Each step's group.
        rows: The steps that are rows of the fit, to which ``inverse`` and ``targets`` belong.
    """
    duals, outputs = inverse @ targets, np.empty((len(groups), targets.shape[1]), np.float32)
    rows_of = members_of(groups[rows])
    for group, steps in members_of(groups).items():
        own = rows_of.get(group, steps[:0])
        without = duals - inverse[own].T @ np.linalg.solve(inverse[np.ix_(own, own)], duals[own])
        outputs[steps] = likeness[steps] @ without
    return outputs


def left_out_loss(
    shares: np.ndarray, ridge: float, products: np.ndarray, targets: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> tuple[float, np.ndarray, float]:
    """Return the cross-entropy of the rows with each group left out, and its slopes in ``shares`` and in the log ridge.

    Args:
        shares: The weight of each of ``products``, which are ``(cue and span, row, row)``.
    """
    likeness = kernel(np.tensordot(shares, products, 1))
    inverse = regularised_inverse(likeness, weights, ridge)
    duals, loss = inverse @ targets, 0.0
    # The slope in the kernel is a sum of outer products, of these with those.
    these, those, pulled = [], [], np.zeros_like(duals)
    for own in members_of(groups).values():
        factor = linalg.cho_factor(inverse[np.ix_(own, own)], check_finite=False)
        misses = linalg.cho_solve(factor, duals[own])
        probabilities = softmax(SCALE * (targets[own] - misses))
        loss -= float(weights[own] @ np.log((probabilities * targets[own]).sum(1) + 1e-12))
        pull = inverse[:, own] @ linalg.cho_solve(factor, weights[own, None] * SCALE * (targets[own] - probabilities))
        these.append(pull)
        those.append(inverse[:, own] @ misses)
        pulled += pull
    slope = np.hstack([*these, -pulled]) @ np.hstack([*those, duals]).T
    return loss, np.tensordot(products, slope * likeness, 2), float(slope.diagonal() @ (ridge / weights))


def weigh_cues(
    inputs: np.ndarray, prior: np.ndarray, targets: np.ndarray, weights: np.ndarray, groups: np.ndarray, marks: int
) -> tuple[np.ndarray, float]:
    """Return the shares ``(cue, span)`` in the kernel, and the ridge, that best label left-out groups.

    Args:
        inputs: ``(row, cue, span, component)``.
        prior: The shares that stand if the examples say nothing. Each cue and each span gets a factor on them.
    """
    parts = np.ascontiguousarray(inputs.reshape(len(inputs), prior.size, -1).swapaxes(0, 1))
    products, cues = parts @ parts.swapaxes(1, 2), len(prior)

    def settings(logs: np.ndarray) -> tuple[np.ndarray, float]:
        shares = prior * np.exp(logs[:cues, None] + logs[cues:-1])
        return (shares / shares.sum()).astype(np.float32), RIDGE * math.exp(logs[-1])

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        shares, ridge = settings(logs)
        loss, by_share, by_ridge = left_out_loss(shares.ravel(), ridge, products, targets, weights, groups)
        by_log = shares * (by_share.reshape(shares.shape) - shares.ravel() @ by_share)
        slope, trust, loss = np.r_[by_log.sum(1), by_log.sum(0), by_ridge], TRUST * marks, loss + 1e-6
        return trust * math.log(loss) + logs @ logs / 2, trust / loss * slope + logs

    bounds = [CUE_BOUNDS] * cues + [NEAR_BOUNDS if near else PAST_BOUNDS for near in IS_NEAR] + [RIDGE_BOUNDS]
    limits = {"maxfun": EVALUATIONS, "maxiter": EVALUATIONS}
    return settings(optimize.minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds, options=limits).x)
