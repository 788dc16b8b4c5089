"""What tables and charts call each figure and each detector, by its key in the results."""

FIGURE_HEADINGS = {
    "pr_auc": "PR-AUC",
    "roc_auc": "ROC-AUC",
    "recall": "Recall",
    "precision": "Precision",
    "fpr": "FPR",
    "f1": "F1",
}
DETECTOR_HEADINGS = {
    "own-trees": "Own trees",
    "federated": "Federated",
    "network": "Network alone",
    "pooled": "Pooled trees",
}
