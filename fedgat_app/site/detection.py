"""From a site's rows to the plain arrays that a detector is fitted on, and scores."""

from fedgat_app.arrays import Index
from fedgat_app.data.sampling import Sample
from fedgat_app.detector.detector import Detector, PartLogits
from fedgat_app.detector.own_trees import OwnTrees
from fedgat_app.detector.remote_embeddings import RemoteEmbeddings
from fedgat_app.detector.trees import Examples
from fedgat_app.hashing import seed_of
from fedgat_app.site.context import SiteContext


def examples_of(site: SiteContext, period: int, sample: Sample) -> Examples:
    """Labelled rows as the trees read them, at the end of a period."""
    columns = site.inputs.head_columns(period, sample.rows)
    return Examples(columns, site.data.labels[sample.rows], sample.counts)


def trees_seed(site: SiteContext) -> int:
    return seed_of(site.config.seed, "trees")


def fit_own_trees(
    site: SiteContext, train: Examples, validation: Examples, threads: int
) -> OwnTrees:
    is_category = site.inputs.encoding.head_categories(site.ledger.labelled)
    return OwnTrees.fit(train, validation, is_category, trees_seed(site), threads)


def part_logits(
    site: SiteContext, detector: Detector, period: int, rows: Index, remote: RemoteEmbeddings | None
) -> PartLogits:
    """What the network and the trees each make of these rows, at the end of a period."""
    inputs = site.inputs
    return detector.part_logits(
        inputs.graph(period),
        site.data.ends(rows),
        lambda part: inputs.head_columns(period, rows[part]),
        remote,
    )
