"""What can be asked of a fit afterwards: other errors, tests of the model, and average slopes.

Each method loads its module when it is first called, so that a plain fit pays for none.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from zerogap.arrays import Array
from zerogap.errors import InputError
from zerogap.inference.covariance import CLUSTERED, covariance_options, spelt_cov_type
from zerogap.inference.hypotheses import FTest, Hypothesis
from zerogap.inference.observations import Observations
from zerogap.params import is_whole, require

if TYPE_CHECKING:
    from zerogap.inference.ols import OlsResult

Clusters = str | Sequence[str | ArrayLike] | ArrayLike | None


class Postestimation:
    """The methods that `OlsResult` has for that."""

    @property
    def _result(self) -> "OlsResult":
        return cast("OlsResult", self)

    def _observations(self, cluster: Any, time: str | None, unit: str | None) -> Observations:
        fit = self._result
        return Observations(
            fit._frame, cluster=cluster, time=time or fit.time, unit=unit or fit.unit
        )

    def _groups(self, given: Observations) -> Array | None:
        kept = np.asarray(self._result.kept)
        if count := np.count_nonzero(kept & ~given.usable):
            raise InputError(
                f"{count:,} of the fitted rows lack their cluster, time or unit. Give those to "
                "zg.ols, which leaves such rows out of the fit."
            )
        return given.groups(kept)

    def with_errors(
        self,
        cov_type: str | None = None,
        *,
        cluster: Clusters = None,
        maxlags: int | None = None,
        time: str | None = None,
        unit: str | None = None,
        use_t: bool | None = None,
    ) -> "OlsResult":
        """The same fit with other standard errors, from the rows that it holds.

        Parameters
        ----------
        cov_type : str, optional
            As for `zg.ols`: "cluster" if `cluster` is given, else "nonrobust".
        cluster : str, array-like or a list of them, optional
            Any columns of the data, or a label for each of its rows. By default, the fit's own
            clusters, if `cov_type` needs some.
        maxlags : int, optional
            The lags of "HAC", "NW" or "DK".
        time, unit : str, optional
            The columns for those three; by default, the ones that `zg.ols` was given.
        use_t : bool, optional
            False takes p-values and intervals from the normal distribution.

        Returns
        -------
        OlsResult
            A new result. This one does not change.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.with_errors("HC3").bse.round(1).tolist()
        [269.5, 1.3, 40.3]
        """
        fit = self._result
        keeps = cluster is None and bool(fit.n_clusters) and spelt_cov_type(cov_type) in CLUSTERED
        errors = covariance_options(cov_type, keeps or cluster is not None, maxlags, use_t)
        if keeps:
            return fit._with_errors(replace(errors, clusters=fit.cluster_names), fit.block.groups)
        given = self._observations(cluster, time, unit)
        errors = given.prepare(errors)
        changed = fit._with_errors(errors, self._groups(given))
        return replace(changed, time=given.time, unit=given.unit)

    def wild_bootstrap(
        self,
        hypothesis: Hypothesis | None = None,
        *,
        cluster: Clusters = None,
        reps: int = 9999,
        weights: Literal["rademacher", "webb"] = "rademacher",
        seed: int = 0,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Test by the wild cluster bootstrap, with the null hypothesis imposed.

        Parameters
        ----------
        hypothesis : str, list of str, dict or array-like, optional
            Linear restrictions, as for `t_test`. By default, that each coefficient is zero.
        cluster : str or array-like, optional
            One grouping; by default, the fit's own.
        reps : int, default=9999
            The number of replications. If the weights have no more patterns, each is used once.
        weights : {"rademacher", "webb"}, default="rademacher"
            What multiplies each cluster's residuals: two values, or six for very few clusters.
        seed : int, default=0
            The seed of the draws.
        alpha : float, default=0.05
            One minus the confidence level.

        Returns
        -------
        pandas.DataFrame
            For each restriction: `estimate`, its clustered `tvalue`, the share `pvalue` of
            replications with a larger ``|t|``, and the `lower` and `upper` ends of the values that
            the test does not reject.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> list(fit.wild_bootstrap("flipper_length_mm", cluster="bill_depth_mm", reps=999))
        ['estimate', 'tvalue', 'pvalue', 'lower', 'upper']
        """
        from zerogap.inference.bootstrap import Draws, bootstrap_table

        if self._result.stages:
            raise InputError("The wild bootstrap does not hold with instruments. Use CR2 errors.")
        if cluster is None and not self._result.n_clusters:
            raise InputError("The wild cluster bootstrap needs the clusters: give cluster=.")
        draws, fit = Draws(reps, weights, seed), self.with_errors("cluster", cluster=cluster)
        return bootstrap_table(fit.inference, fit.block, hypothesis, draws, alpha)

    def diagnostics(
        self, order: int = 1, *, time: str | None = None, unit: str | None = None
    ) -> pd.DataFrame:
        """Test the errors' variance, independence and normality, and the model's form.

        Parameters
        ----------
        order : int, default=1
            The lags of Breusch and Godfrey's test.
        time, unit : str, optional
            The columns that say which rows follow each other; by default, the ones that `zg.ols`
            was given. Without a time, the rows are taken in their order.

        Returns
        -------
        pandas.DataFrame
            The rows are Breusch-Pagan, Breusch-Godfrey, Durbin-Watson, RESET and Jarque-Bera. The
            columns are `statistic`, `df`, `df_denom`, `pvalue`, and a `note` on any missing one.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> print(fit.diagnostics().loc["Jarque-Bera", "pvalue"].round(2))
        0.83
        """
        from zerogap.inference.diagnostics import diagnose

        require("order", order, is_whole(order, 1), "a whole number, at least 1")
        fit, places = self._result, None
        if time or unit or fit.time:
            places = self._observations(None, time, unit).places().take(np.asarray(fit.kept))
        return diagnose(fit, places, order)

    def nested_test(self, other: "OlsResult") -> FTest:
        """Test the smaller of two nested models against the larger.

        Parameters
        ----------
        other : OlsResult
            A fit to the same rows, which is a restriction of this one or contains it.

        Returns
        -------
        FTest
            The Wald test under the larger fit's covariance. With classical errors it is the F test
            of the two residual sums of squares, which can also test absorbed effects.

        Examples
        --------
        >>> import zerogap as zg
        >>> data = zg.datasets.penguins()
        >>> small, large = (zg.ols(f"body_mass_g ~ sex{more}", data) for more in ("", " * species"))
        >>> large.nested_test(small).df_num
        4
        """
        from zerogap.inference.nested import nested_test

        require("other", type(other), isinstance(other, Postestimation), "a result of zg.ols")
        return nested_test(self._result, other)

    def slopes(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        by: str | None = None,
        data: Any = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The average slope of the prediction in each variable, through all the terms that use it.

        A category, or a variable of zeros and ones, gets `contrasts` with its first level instead.

        Parameters
        ----------
        variables : str or list of str, optional
            Columns of the data; by default, all that the regressors are made of.
        at : dict, optional
            Values to give to some variables in every row.
        by : str, optional
            A column, each of whose values gets its own average.
        data : data frame or dict of columns, optional
            The rows to average over; by default, those that were fitted.
        alpha : float, default=0.05
            One minus the confidence level.

        Returns
        -------
        pandas.DataFrame
            Labelled by variable, with `contrast`, `estimate`, `std_err`, `tvalue`, `pvalue`,
            `lower` and `upper`. The errors are the delta method's, under the fit's covariance.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ log(flipper_length_mm) * sex", zg.datasets.penguins())
        >>> fit.slopes()["contrast"].to_dict()
        {'flipper_length_mm': 'dY/dX', 'sex': 'male - female'}
        """
        from zerogap.inference.slopes import Averages

        averages = Averages(self._result, data, at, by)
        names = [variables] if isinstance(variables, str) else variables or averages.variables()
        changes = [change for name in names for change in averages.changes(averages.known(name))]
        return averages.table(changes, alpha)

    def contrasts(
        self,
        variable: str,
        values: Sequence[Any] | None = None,
        *,
        pairwise: bool = False,
        at: Mapping[str, Any] | None = None,
        by: str | None = None,
        data: Any = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The average change in the prediction when a variable goes from one value to another.

        Parameters
        ----------
        variable : str
            A column of the data.
        values : list, optional
            Two or more; by default, a category's levels.
        pairwise : bool, default=False
            Compare every pair, and not only each value with the first.
        at : dict, optional
            Values to give to other variables in every row.
        by : str, optional
            A column, each of whose values gets its own average.
        data : data frame or dict of columns, optional
            The rows to average over; by default, those that were fitted.
        alpha : float, default=0.05
            One minus the confidence level.

        Returns
        -------
        pandas.DataFrame
            As from `slopes`.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ species * sex", zg.datasets.penguins())
        >>> fit.contrasts("species", pairwise=True)["contrast"].tolist()
        ['Chinstrap - Adelie', 'Gentoo - Adelie', 'Gentoo - Chinstrap']
        """
        from zerogap.inference.slopes import Averages

        is_list = values is None or (np.ndim(values) == 1 and len(values) > 1)
        require("values", values, is_list, "a list of two or more")
        averages = Averages(self._result, data, at, by)
        chosen = None if values is None else list(values)
        return averages.table(
            [*averages.contrasts(averages.known(variable), chosen, pairwise)], alpha
        )
