"""Ranks the candidates of consecutive queries by the best path through the database that contains each of them.

This is the Viterbi algorithm, run in both directions. A path gains the score of each of its candidates, and pays for
each step that departs from the typical one. That cost is bounded, so a path can stop, reverse, and jump to another
street. Only the retrieved candidates are states, so the time does not depend on the size of the database.
"""

import numpy as np

# The costs are in units of the typical difference between the scores of a query's best and median candidates.
DEVIATION_COST = 0.6  # of a step that is off by the length of a typical one
JUMP_COST = 2.0
SPREAD_CANDIDATE_COUNT = 20  # of each query, from which that unit is estimated
STEP_BASELINE = 8  # The typical step is measured over this many queries, so that it can be a fraction of a frame.


def rank_by_sequence(match_indices: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reorder the `match_indices` and `scores` [Q, k] of consecutive queries, which are sorted best first.

    A candidate's new score is the query's best score, minus the loss of the best path that contains the candidate.
    """
    if len(match_indices) < 2:
        return match_indices, scores
    step = _estimate_step(match_indices[:, 0])
    score_unit = np.mean(scores[:, 0] - np.median(scores[:, :SPREAD_CANDIDATE_COUNT], axis=1))
    past_scores = _accumulate_path_scores(match_indices, scores, step, score_unit)
    future_scores = _accumulate_path_scores(match_indices[::-1], scores[::-1], -step, score_unit)[::-1]
    path_scores = past_scores + scores + future_scores  # [Q, k]
    new_scores = scores[:, :1] + path_scores - path_scores.max(1, keepdims=True)
    order = np.argsort(-new_scores, axis=1, kind="stable")
    return np.take_along_axis(match_indices, order, 1), np.take_along_axis(new_scores, order, 1)


def _estimate_step(first_match_indices: np.ndarray) -> float:
    """Return the median advance of `first_match_indices` [Q], in database frames per query."""
    baseline = min(STEP_BASELINE, len(first_match_indices) // 2)
    return float(np.median(first_match_indices[baseline:] - first_match_indices[:-baseline]) / baseline)


def _accumulate_path_scores(
    match_indices: np.ndarray, scores: np.ndarray, step: float, score_unit: float
) -> np.ndarray:
    """Return the score [Q, k] of the best path that leads to each of `match_indices`, without that candidate's own."""
    path_scores = np.zeros(scores.shape)
    for query_index in range(1, len(scores)):
        advances = match_indices[query_index, :, None] - match_indices[query_index - 1]  # [current, previous]
        deviations = np.abs(advances - step) / max(1, abs(step))
        costs = score_unit * np.minimum(DEVIATION_COST * deviations, JUMP_COST)
        path_scores[query_index] = (path_scores[query_index - 1] + scores[query_index - 1] - costs).max(1)
    return path_scores
