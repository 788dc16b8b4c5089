"""What a deployed site lets the coordinator have of its report. Its own copy is exact.

Exact figures count cases, and figures on a handful of them describe single customers.
"""

from typing import Any

from fedgat_app.metrics import FIGURES
from fedgat_app.site.outputs.curves import LEAST_CASES
from fedgat_app.site.outputs.notes import notes_on

RATIOS = (*FIGURES, "network_pr_auc", "trees_pr_auc")


def shared_report(report: dict[str, Any]) -> dict[str, Any]:
    shared = {key: report[key] for key in ("noisy_labels", "network_backwards", "versions")}
    shared |= {split: _coarse(report[split]) for split in ("validation", "test")}
    shared["network_share"] = round(report["network_share"], 2)
    shared["notes"] = notes_on(shared)
    shared["curves"] = {"pr": None, "calibration": []}
    if _has_enough(report["test"]):
        pr, bins = report["curves"]["pr"], report["curves"]["calibration"]
        if pr:
            precision = [round(value, 2) for value in pr["precision"]]
            shared["curves"]["pr"] = pr | {
                "precision": precision,
                "chance": _two_digits(pr["chance"]),
            }
        shared["curves"]["calibration"] = [
            {
                "count": _count(b["count"]),
                "score": round(b["score"], 2),
                "rate": round(b["rate"], 2),
            }
            for b in bins
        ]
    return shared


def _has_enough(measured: dict[str, Any]) -> bool:
    return min(measured["positives"], measured["rows"] - measured["positives"]) >= LEAST_CASES


def _coarse(measured: dict[str, Any]) -> dict[str, Any]:
    """Rounded; or all None, with too few cases or too few clean rows."""
    coarse: dict[str, Any] = {key: None for key in measured if key != "labels"}
    if _has_enough(measured):
        coarse |= {key: _count(measured[key]) for key in ("rows", "positives")}
        for key in RATIOS:
            if (value := measured.get(key)) is not None:
                coarse[key] = _two_digits(value) if key == "fpr" else round(value, 2)
    if "labels" in measured:
        coarse["labels"] = {name: _coarse(one) for name, one in measured["labels"].items()}
    return coarse


def _count(count: int) -> int:
    """To two digits, and at least to tens."""
    return round(count, min(2 - len(str(count)), -1))


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
