"""What the estimators with `cv` and `scoring` share: folds, a scorer, and metadata for both."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from zerogap.arrays import Indices
from zerogap.data.dataset import Block
from zerogap.errors import InputError
from zerogap.params import require
from zerogap.tuning.folds import Splits

Scoring = str | Callable[..., float] | None


class Metadata(NamedTuple):
    """The keyword arguments for the splitter and for the scorer."""

    splitter: dict[str, Any]
    scorer: dict[str, Any]

    def for_scorer(self, rows: Indices, n_rows: int) -> dict[str, Any]:
        """The scorer's, for some of the rows. What has no value for each row is passed whole."""
        return {
            name: _safe_indexing(value, rows) if np.shape(value)[:1] == (n_rows,) else value
            for name, value in self.scorer.items()
        }


class SearchMixin(BaseEstimator):  # type: ignore[misc]
    """`groups` go to the splitter and weights to the scorer, with or without metadata routing.

    With it, a splitter or a scorer can ask for other metadata, and a scorer can decline weights.
    """

    cv: Any
    scoring: Any
    # Whether a meta-estimator should hand over `groups` is for the splitter to say.
    __metadata_request__fit: ClassVar = {"groups": False}

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe the metadata that `fit` takes for itself, its splitter and its scorer.

        Returns
        -------
        MetadataRouter
            What scikit-learn's meta-estimators read.

        Examples
        --------
        >>> import zerogap as zg
        >>> from sklearn.model_selection import GroupKFold
        >>> zg.RidgeCV(cv=GroupKFold()).get_metadata_routing().consumes("fit", ["groups"])
        {'groups'}
        """
        router = MetadataRouter(owner=self).add_self_request(self)
        splitting = MethodMapping().add(caller="fit", callee="split")
        router.add(splitter=self.cv, method_mapping=splitting)
        if self._scorer_requests():
            scoring = MethodMapping().add(caller="fit", callee="score")
            router.add(scorer=self.scoring, method_mapping=scoring)
        return router

    def _scorer_requests(self) -> dict[str, Any]:
        if not hasattr(self.scoring, "get_metadata_routing"):
            return {}
        requests = get_routing_for_object(self.scoring).score.requests
        return {name: request for name, request in requests.items() if request is not None}

    def _scorer(self) -> Any:
        from sklearn.metrics import check_scoring

        is_one = isinstance(self.scoring, str) or callable(self.scoring)
        require("scoring", self.scoring, is_one, "one scorer, or the name of one")
        try:
            return check_scoring(self, self.scoring)
        except ValueError as error:
            raise InputError(str(error)) from None

    def _metadata(self, rows: Block, groups: Any, params: dict[str, Any]) -> Metadata:
        metadata, requests = Metadata({} if groups is None else {"groups": groups}, {}), {}
        if get_config()["enable_metadata_routing"]:
            requests = self._scorer_requests()
            if groups is not None and requests.get("groups") is True:
                metadata.scorer["groups"] = groups
            routed = process_routing(self, "fit", **params)
            metadata.splitter.update(routed.splitter.split)
            metadata.scorer.update(routed.scorer.score if requests else {})
        elif params:
            raise InputError(
                f"fit takes {', '.join(params)} only for a splitter or a scorer that requests it, "
                "after sklearn.set_config(enable_metadata_routing=True)."
            )
        is_wanted = self.scoring is not None and requests.get("sample_weight", True) is True
        if rows.weights is not None and is_wanted and _takes_weights(self._scorer()):
            metadata.scorer["sample_weight"] = rows.weights
        return metadata

    def _splits(self, rows: Block, metadata: Metadata) -> Splits:
        from sklearn.model_selection import check_cv

        numbers = np.arange(len(rows.y))
        try:
            splitter = check_cv(self.cv, rows.y, classifier=is_classifier(self))
            pairs = splitter.split(rows.X, rows.y, **metadata.splitter)
            # The comma keeps a tuple of rows from being read as an index for each axis.
            splits = [(numbers[training,], numbers[held_out,]) for training, held_out in pairs]
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(f"The 'cv' parameter cannot split these rows: {error}") from None
        if not splits:
            raise InputError("The 'cv' parameter gave no splits; a generator serves only one fit.")
        return splits


def _takes_weights(scorer: Any) -> bool:
    """scikit-learn's own scorers all have the parameter, so their metric is asked."""
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
    if "sample_weight" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return True
    warnings.warn(
        f"The scorer {scorer} takes no sample_weight, so scores are unweighted.", stacklevel=4
    )
    return False
