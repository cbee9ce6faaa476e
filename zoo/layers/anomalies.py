"""Anomaly detection, for any model that gives each example a score of how unusual it is.

The weights hold the threshold. Label 0 is normal, and `evaluate` keeps "score" and "label".
"""

import math
from typing import Any

import numpy as np

from zoo.layers.classification import report
from zoo.recipe import Confusion, Outputs, Tree

VERDICTS = ("normal", "anomaly")


def with_threshold(weights: Tree, threshold: float = 0.0) -> Tree:
    return {**weights, "anomaly": {"threshold": np.array(threshold, np.float32)}}


def choose_threshold(normal_scores: np.ndarray, false_alarms: float) -> float:
    """A new normal example is as likely to take any of the n + 1 ranks among n held-out ones.

    So it exceeds the k-th lowest score with chance 1 − k / (n + 1).
    """
    k = math.ceil((len(normal_scores) + 1) * (1 - false_alarms))
    return np.sort(normal_scores)[min(k, len(normal_scores)) - 1]


def flagged(weights: Tree, scores: np.ndarray) -> np.ndarray:
    return (scores > np.asarray(weights["anomaly"]["threshold"])).astype(int)


def confusion(weights: Tree, outputs: Outputs) -> Confusion:
    return Confusion(outputs["label"], flagged(weights, outputs["score"]), VERDICTS)


def duties(false_alarms: float) -> dict[str, Any]:
    """The fields of a `Recipe` whose `predict` gives scores."""

    def calibrate(weights: Tree, validation: Outputs) -> Tree:
        normal = validation["score"][validation["label"] == 0]
        return with_threshold(weights, choose_threshold(normal, false_alarms))

    def score(weights: Tree, outputs: Outputs) -> dict[str, float]:
        from sklearn.metrics import roc_auc_score

        label, scores = outputs["label"], outputs["score"]
        ranking = {"auroc": roc_auc_score(label, scores)} if 0 < label.mean() < 1 else {}
        return ranking | report(label, flagged(weights, scores), VERDICTS)

    def answer(weights: Tree, score: np.ndarray) -> dict[str, Any]:
        threshold = float(weights["anomaly"]["threshold"])
        verdict = VERDICTS[int(score > threshold)]
        return {"label": verdict, "score": float(score), "threshold": threshold}

    return {"calibrate": calibrate, "score": score, "answer": answer}
