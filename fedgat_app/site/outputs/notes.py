"""What a site's people should be told of its detector. None of it rests on test rows."""

from typing import Any

from fedgat_app.arrays import Floats
from fedgat_app.metrics import beats_chance

SMALL_SHARE, SMALL_GAIN = 0.25, 0.02  # of the blend, and in PR-AUC


def looks_like_noise(labels: Floats, scores: Floats) -> bool | None:
    """Whether no label is ranked better than by chance. None with too few cases to tell."""
    verdicts = [beats_chance(y, column) for y, column in zip(labels.T, scores.T, strict=True)]
    if any(verdicts):
        return False
    return True if False in verdicts else None


def notes_on(report: dict[str, Any]) -> list[str]:
    """In plain sentences. A shared report may lack its figures, and then so do they."""
    validation = report["validation"]
    has_figures, has_trees = validation["pr_auc"] is not None, "trees_pr_auc" in validation
    if report["network_backwards"]:
        advice = "This site's trees stand in for it." if has_trees else "Do not rely on its scores."
        return [
            "The federation's network ranks this site's rows worse than chance does. Another "
            f"member's labels may be inverted, or mean something else. {advice}"
        ]
    if report["noisy_labels"]:
        figure = f" (ROC-AUC {validation['roc_auc']:.2f})" if has_figures else ""
        other = "" if has_trees else " With no trees of its own, the fault may also be another's."
        return [
            "The labels look like noise: on validation rows the detector does no better than "
            f"chance{figure}. Check that they were not shuffled or joined to the wrong rows. "
            f"Until then, do not rely on this site's scores.{other}"
        ]
    if report["noisy_labels"] is None:
        counts = ""
        if validation["rows"] is not None:
            counts = f" ({validation['positives']:,} of {validation['rows']:,})"
        return [
            "The validation rows hold too few cases, or too few clean rows, to show that the "
            f"detector beats chance{counts}."
        ]
    alone = validation.get("trees_pr_auc")
    if alone is None or report["network_share"] >= SMALL_SHARE:
        return []
    # A small share alone says little: a confident network's logits are simply larger.
    if validation["pr_auc"] < alone + SMALL_GAIN:
        return [
            "This site leans on its own trees, because the federation's network adds little here: "
            f"it gets {report['network_share']:.0%} of the blend. Validation PR-AUC is "
            f"{alone:.2f} without it and {validation['pr_auc']:.2f} with it."
        ]
    return []
