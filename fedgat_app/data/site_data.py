"""A site's books under a run's plan: each row's split, labels and weight."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Flags, Index, Matrix, or_last_row
from fedgat_app.data.ledger import Ledger
from fedgat_app.data.overlap import held_out_elsewhere, used_earlier
from fedgat_app.data.plan import RunPlan
from fedgat_app.data.sampling import Sample, sample_of
from fedgat_app.data.splits import held_twice, split_rows
from fedgat_app.hashing import seed_of


class SiteData:
    """Rows are those of the ledger's labelled table.

    It is given a function for the ledger, because a large one may move to disk during the run.
    """

    def __init__(self, get_ledger: Callable[[], Ledger], plan: RunPlan) -> None:
        self._get_ledger = get_ledger
        self.plan, self.config = plan, plan.config
        self._labelled: dict[int, Index] = {}
        self._samples: dict[int, Sample] = {}

    @property
    def ledger(self) -> Ledger:
        return self._get_ledger()

    @cached_property
    def split(self) -> NDArray[np.int8]:
        """Each row's split, or NO_ONE for a row that is in none."""
        config = self.config
        return split_rows(self.ledger, self.plan.periods, config.validation_share, config.seed)

    @cached_property
    def labels(self) -> Matrix:
        """[rows, labels], in the federation's order of labels."""
        names = [name.casefold() for name in self.ledger.label_names]
        labels = self.ledger.rows.labels
        assert labels is not None
        if len(names) == 1:
            return np.asarray(labels)
        return labels[:, [names.index(name.casefold()) for name in self.plan.labels]]

    @cached_property
    def halved(self) -> Flags:
        """The rows that weigh a half, because another member trains on them too."""
        if self.ledger.labelled == "nodes":
            return np.zeros(len(self.ledger.nodes), bool)
        return held_twice(self.ledger, self.plan.members)

    @cached_property
    def held_out_elsewhere(self) -> Flags:
        """The transfers that the member at their other end may keep for a later split."""
        plan = self.plan
        return held_out_elsewhere(self.ledger, self.split, plan.periods, plan.other_periods)

    @cached_property
    def used_earlier(self) -> Flags:
        """The rows that cannot judge the model, because the run that it started from used them."""
        return used_earlier(self.ledger, self.split, self.plan.earlier, self.config.seed)

    def labelled(self, split: int) -> Index:
        """The labelled rows of a split, less those that another split has a claim to."""
        if split not in self._labelled:
            claimed = self.held_out_elsewhere | self.used_earlier
            is_free = ~(claimed | np.isnan(self.labels).all(axis=1))
            self._labelled[split] = np.flatnonzero((self.split == split) & is_free)
        return self._labelled[split]

    def sample(self, split: int) -> Sample:
        """The labelled rows that stand for a split in every round, and for the trees."""
        if split not in self._samples:
            size, seed = self.config.sample_size, seed_of(self.config.seed, "sample")
            self._samples[split] = sample_of(self.labelled(split), self.labels, size, seed)
        return self._samples[split]

    def label_weights(self, rows: Index) -> Matrix:
        """[rows, labels]: each label's weight in the loss, which sums to 1 for a full row."""
        weight = np.where(self.halved[rows], 0.5, 1.0)[:, None] / self.labels.shape[1]
        return ~np.isnan(self.labels[rows]) * weight

    def ends(self, rows: Index) -> Index:
        """[1 or 2, rows]: the nodes that a row is scored from.

        The empty end of a transfer is the blank node, which follows the ledger's.
        """
        ledger = self.ledger
        if ledger.labelled == "nodes":
            return rows[None]
        ends = np.stack([ledger.source[rows], ledger.target[rows]])
        return or_last_row(ends, len(ledger.nodes) + 1)
