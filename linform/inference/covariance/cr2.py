"""CR2: clustered errors that are unbiased when the weights are the inverse variances.

It decomposes an m by m matrix for each cluster. m counts the columns and the absorbed levels, of
the largest factor only those in that cluster. Without unequal weights, levels that are nested in a
cluster are free.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from linform.design.rows import Rows
from linform.errors import LinformError, counted
from linform.inference.covariance.cluster import Clustered, describe_clusters
from linform.inference.covariance.hat_blocks import HatBlocks
from linform.inference.covariance.own_dummies import nested_columns
from linform.inference.covariance.sandwich import Meat, Sandwich, Scores, register
from linform.inference.covariance.satterthwaite import ScoreCovarianceSum
from linform.inference.covariance.totals import squared_totals
from linform.inference.estimate import Estimate

# The most numbers in a stack of the clusters' matrices, and the most work in decomposing them.
_MOST_HELD, _MOST_WORK = 2**25, 2**37
# Unequal weights take about this many times the work.
_WEIGHTED_WORK = 16


@register("CR2")
class BellMcCaffrey(Clustered):
    """For few or unequal clusters, where plain clustered errors are too small."""

    keywords = ("groups",)
    uses_leverage = True
    # The adjustment is worked out along Q alone, so the effects' scores are not known.
    level_meat = Sandwich.level_meat

    def __init__(self, kind: str, options: Mapping[str, Any]) -> None:
        super().__init__(kind, options)
        if len(self.groupings) > 1:
            raise LinformError(
                "CR2 is defined for one grouping, not two. Cluster on the one with fewer clusters, "
                'or use cov_type="cluster".'
            )

    def meat(self, estimate: Estimate, scores: Scores) -> Meat:
        """M = Σ SSᵀ, (p, p), over the clusters' adjusted total scores S: see `hat_blocks`.

        Bell and McCaffrey (2002), Survey Methodology 28.
        """
        rows, (grouping,) = self.on_rows(estimate.rows)
        clusters = grouping.numbered(rows)[0]
        description = f"CR2, clustered by {describe_clusters(grouping, len(clusters))}"
        blocks = HatBlocks.of(rows, clusters, scores.projection)
        count, p = len(clusters), blocks.hat.n_columns
        if not p:
            return Meat(np.zeros((0, 0)), description, count - 1)
        _check_size(blocks)
        meat, covariances = np.zeros((p, p)), ScoreCovarianceSum(count, p, blocks.shared_width)
        for batch in blocks.adjusted():
            meat += batch.scores.T @ batch.scores
            covariances.add(batch.own, batch.shared)
        # Under unequal weights, the adjustment hides that a cluster's own dummy cancels.
        squares = squared_totals(rows, [grouping], scores)[0][0] if blocks.weights else meat
        return Meat(
            meat,
            description,
            df=count - 1,
            score_covariances=covariances.result(),
            squared_totals=(squares,),
            own_dummies=nested_columns(estimate, rows, [grouping], [count]),
        )

    def statsmodels_options(self, rows: Rows) -> dict[str, Any]:
        raise LinformError(
            "statsmodels has no CR2. Use a fit with plain clustered errors: "
            'fit.get_robustcov_results("cluster", groups=...).'
        )


def _check_size(blocks: HatBlocks) -> None:
    count, p = len(blocks.clusters), blocks.hat.n_columns
    held = ScoreCovarianceSum.stack_size(count, p, blocks.shared_width)
    work = count * blocks.width**3 * (_WEIGHTED_WORK if blocks.weights else 1)
    if held <= _MOST_HELD and work <= _MOST_WORK:
        return
    columns = counted(p, "column")
    remedy = 'Use cov_type="cluster", and test with fit.wild_bootstrap.'
    if absorbed := max(blocks.shared_width, blocks.width) - p:
        columns += f" and {absorbed:,} absorbed effects"
    else:
        remedy += " Or, if most are the clusters' dummies, absorb them: y ~ x | firm."
    raise LinformError(
        f"CR2 needs each cluster's own cross-products, and those of {columns} in {count:,} "
        f"clusters are too large. {remedy}"
    )
