"""Whether the parts of a model that came from a file fit together, record by record.

Compiled code trusts these shapes and indices.
"""

from typing import Any, get_args

import numpy as np

from zerogap.certificate import Status
from zerogap.formats.zg.fields import require

_MAX_FEATURES = 2**31 - 1  # Sparse rows may have 32-bit indices.


def _require_shapes(owner: Any, **shapes: tuple[int, ...]) -> None:
    for name, shape in shapes.items():
        if (array := getattr(owner, name)) is not None:
            require(array.shape == shape, f"{name} has the shape {array.shape} and not {shape}")


def _is_increasing(values: Any) -> bool:
    return bool(values.ndim == 1 and (values[1:] > values[:-1]).all())


def certificate(stored: Any) -> None:
    require(stored.status in get_args(Status), f"{stored.status!r} is not a status")


def _svm(model: Any, n_problems: int) -> None:
    require(0 < model.n_features <= _MAX_FEATURES, "the number of features is out of range")
    require(model.settings.classifies == (model.classes is not None), "the classes are misplaced")
    each = (n_problems,)
    _require_shapes(model, intercept=each, margins=each, iterations=each)
    _require_shapes(model, planes=(n_problems, model.n_features))
    if model.classes is not None:
        require(_is_increasing(model.classes), "the classes are not in order")
        _require_shapes(model, class_weights=model.classes.shape)


def linear_svm(model: Any) -> None:
    n_classes = 0 if model.classes is None else len(model.classes)
    _svm(model, n_classes if n_classes > 2 else 1)
    require(len(model.witnesses) in (0, len(model.planes)), "the witnesses are misplaced")


def witness(stored: Any) -> None:
    require(
        _is_increasing(stored.rows) and (stored.rows >= 0).all(),
        "a witness's rows are not in order",
    )
    _require_shapes(stored, multipliers=stored.rows.shape)


def _kernel(model: Any) -> None:
    require(model.kernel.name == model.settings.kernel, "the kernel is not that of the settings")
    require(0 <= model.kernel.degree <= _MAX_FEATURES, "the degree is out of range")


def kernel_ridge(model: Any) -> None:
    require(0 < model.n_features <= _MAX_FEATURES, "the number of features is out of range")
    require(model.dual_coef.ndim in (1, 2) and model.dual_coef.size, "a coefficient is misplaced")
    n_vectors, *targets = model.dual_coef.shape
    width = 0 if model.kernel.name == "precomputed" else model.n_features
    _require_shapes(model, support=(n_vectors,), vectors=(n_vectors, width))
    _require_shapes(model, intercept=tuple(targets) or (1,))
    require(width or n_vectors == model.n_features, "a vector has no column")
    _kernel(model)


def kernel_svm(model: Any) -> None:
    n_groups = 1 if model.classes is None else len(model.classes)
    n_problems, n_vectors = max(n_groups * (n_groups - 1) // 2, 1), sum(model.n_support.tolist())
    _svm(model, n_problems)
    width = 0 if model.kernel.name == "precomputed" else model.n_features
    _require_shapes(
        model,
        n_support=(n_groups,),
        support=(n_vectors,),
        support_vectors=(n_vectors, width),
        dual_coef=(max(n_groups - 1, 1), n_vectors),
    )
    require((model.n_support >= 0).all(), "a count of support vectors is negative")
    require(width or (model.support < model.n_features).all(), "a support vector has no column")
    _kernel(model)
    _require_shapes(model, widths=(n_problems,))
    is_exact = model.settings.n_centers is None
    require(is_exact == (model.widths is None), "the widths are misplaced")
    require(is_exact or (model.widths > 0).all(), "a width is not positive")
    if model.calibration is not None:
        _require_shapes(model.calibration, slope=(n_problems,), offset=(n_problems,))


def least_squares(model: Any) -> None:
    is_shaped = model.coef.ndim == 1 or (model.coef.ndim == 2 and model.coef.size)
    require(is_shaped, "the coefficients are misshapen")
    targets, width = model.coef.shape[:-1], model.n_features
    require(np.shape(model.intercept) in ((), targets), "the intercept is misshapen")
    require(np.isin(model.unidentified, range(width + 1)).all(), "no such coefficient is there")
    if (factor := model.factor) is not None:
        columns = 1 + width + (targets[0] if targets else 1)
        _require_width(model, factor.n_features)
        rows = min(len(factor.matrix), columns) if factor.is_root else columns
        _require_shapes(factor, matrix=(rows, columns), shift=(columns - 1,))


def elastic_net(model: Any) -> None:
    require(model.coef.ndim in (1, 2) and model.coef.size, "the coefficients are misshapen")
    each, curve, search = (len(np.atleast_2d(model.coef)),), model.curve, model.settings.search
    require(np.shape(model.intercept) in ((), each), "the intercept is misshapen")
    _require_shapes(model, gaps=each, iterations=each)
    factors = model.settings.penalty_factor
    require(factors is None or len(factors) == model.n_features, "a penalty factor is misplaced")
    require((curve is None) == (search is None), "the cross-validation is incomplete")
    if curve is not None:
        require(curve.errors.ndim == 3 and curve.errors.size, "the held-out errors are misshapen")
        require(len(curve.errors) == len(search.l1_ratios), "an L1 ratio is misplaced")
        _require_shapes(curve, alphas=curve.errors.shape[:2])


def quantile(model: Any) -> None:
    require(model.coef.ndim == 1 and np.isfinite(model.intercept), "the coefficients are misshapen")


def _estimates(stored: Any) -> None:
    columns, rank = 1 + stored.model.n_features, len(stored.meat)
    named = (columns - (not stored.model.settings.fit_intercept),)
    require((len(stored.names),) == named and stored.model.coef.ndim == 1, "a name is misplaced")
    _require_shapes(
        stored.centred, shift=(columns,), theta=(columns,), inverse_root=(columns, rank)
    )
    _require_shapes(stored, meat=(rank, rank), bse=named)
    _require_shapes(stored, null=(columns, stored.null.shape[-1]))
    _require_shapes(stored, degenerate=(rank, stored.degenerate.shape[-1]))


def inference(stored: Any) -> None:
    _estimates(stored)
    _require_shapes(stored, vif=stored.bse.shape)
    if stored.df_params is not None:
        _require_shapes(stored, df_params=stored.bse.shape)
        require(len(stored.n_clusters) == 1, "its degrees of freedom lack their clusters")


def quantile_inference(stored: Any) -> None:
    _estimates(stored)
    _require_shapes(stored, column_sizes=stored.model.coef.shape)
    require(np.isin(stored.unidentified, range(len(stored.null))).all(), "no such column is there")
    require(stored.cov_type in ("nid", "ker", "iid"), f"{stored.cov_type!r} is no kind of error")


def vocabulary(stored: Any) -> None:
    _require_shapes(stored, idf=(len(set(stored.terms)),))
    require(len(stored.terms) == len(stored.idf) and (stored.idf > 0).all(), "a term is misplaced")
    require(stored.terms_per_row > 0, "a text's length is out of range")


def instrument_tests(tests: Any) -> None:
    counts = {len(tests.endogenous), len(tests.first_stage_f), len(tests.first_stage_wald)}
    require(len(counts) == 1, "a first stage lacks its test")


def effect(stored: Any) -> None:
    sizes = list(map(len, stored.labels))
    require(0 < len(stored.variables) == len(sizes), "an effect lacks its labels")
    _require_shapes(stored, levels=(len(stored.levels), len(sizes)))
    require(((stored.levels >= 0) & (stored.levels < sizes)).all(), "a level has no label")
    for labels in stored.labels:
        require(len(set(labels.tolist())) == len(labels), "a label is there twice")


def ols(result: Any) -> None:
    panel, fit = result.panel, result.inference
    require((panel is None) == (type(fit).__name__ == "Inference"), "the effects are misplaced")
    if panel is not None:
        sizes = tuple(len(each.levels) for each in panel.effects)
        require(
            sizes == fit.effect_sizes and len(sizes) == len(fit.effect_names), "an effect is amiss"
        )
        _require_shapes(panel, values=(sum(sizes),), null=(sum(sizes),))
        _require_shapes(panel, columns=(fit.model.n_features,))
        known = range(len(result.design.feature_names))
        require(np.isin(panel.columns, known).all(), "a slope has no column")


def column(stored: Any) -> None:
    kind = stored.kind
    require(kind in ("number", "date", "category", "text"), f"{kind!r} is not a kind")
    has_levels = bool(stored.levels) or (kind == "category" and stored.flagged)
    require(len(set(stored.levels)) == len(stored.levels), "a level is there twice")
    require(has_levels == (kind == "category"), "a column's levels are misplaced")
    require((stored.vocabulary is not None) == (kind == "text"), "a vocabulary is misplaced")
    require(np.isfinite(stored.fill) and stored.low <= stored.high, "a range is out of order")
    require(kind in ("number", "date") or stored.high == np.inf, "a range is misplaced")
    require(np.isfinite(stored.centre) and 0 < stored.scale < np.inf, "a scale is out of range")


def design(stored: Any) -> None:
    products = [product for term in stored.terms for product in term]
    factors = {label: reduced for product in products for label, reduced in product}
    kinds = {(type(label), type(reduced)) for product in products for label, reduced in product}
    require(all(products) and all(stored.terms) and kinds <= {(str, bool)}, "a term is misshapen")
    require(isinstance(stored.levels, dict) and isinstance(stored.state, dict), "it lacks a state")
    require(isinstance(stored.dates, dict), "it lacks its dates")
    for zone in stored.dates.values():  # pandas would open the file that follows "dateutil/".
        require(isinstance(zone, str) and "dateutil/" not in zone, "a time zone is misspelt")
    for label, levels in stored.levels.items():
        require(label in factors and len(set(levels)) == len(levels) > 0, "a level is misplaced")


def conventions(stored: Any) -> None:
    by_column = (stored.date_orders, stored.last_years, stored.units)
    require(all(isinstance(each, dict) for each in by_column), "a convention is misshapen")
    require(stored.decimal in (None, ".", ","), "the decimal mark is unknown")
    require(set(stored.date_orders.values()) <= {"dmy", "mdy", "ymd"}, "a date order is unknown")
    years = stored.last_years.values()
    require(all(type(year) is int and 1900 < year < 9999 for year in years), "a year is wrong")
    is_nested = all(isinstance(each, list) for each in (stored.layouts, *stored.layouts))
    names = [*stored.units.values(), *(name for layout in stored.layouts for name in layout)]
    require(is_nested and all(isinstance(name, str) for name in names), "a name is not text")


def _require_width(core: Any, width: int) -> None:
    require(width == core.n_features, f"it names {width} features, but has {core.n_features}")


def table(model: Any) -> None:
    _require_width(model.model_, len(model.encoding.feature_names))
    require(len(model.feature_kinds) == len(model.encoding.columns), "a column is there twice")
    require(not np.isnan([float(text) for text in model.spellings]).any(), "a class is misspelt")


def estimator(saved: Any) -> None:
    if saved.feature_names is not None:
        _require_width(saved.model_, len(saved.feature_names))


def libsvm(model: Any) -> None:
    require(_is_increasing(model.features), "the features are not in order")
    _require_width(model.model_, len(model.features))
    if model.labels is not None:
        require(np.array_equal(np.sort(model.labels), model.classes_), "the labels are misplaced")
