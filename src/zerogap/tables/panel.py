"""A model of a table whose formula has absorbed effects or instruments."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from zerogap.arrays import Floats
from zerogap.certificate import LeastSquaresCertificate
from zerogap.errors import InputError
from zerogap.fitted import Fitted
from zerogap.formula.design import Design, DesignRows
from zerogap.formula.frames import Frame
from zerogap.inference.ols import OlsResult
from zerogap.runtime.forks import with_polars
from zerogap.tables.cells import level_keys
from zerogap.tables.encoding import Column, Encoding
from zerogap.tables.formula import typed_values, warn_of_new_level
from zerogap.tables.kinds import Kind
from zerogap.tables.options import Conventions, ReadOptions
from zerogap.tables.reader import LINE, TableReader
from zerogap.tables.recipe import Recipe

if TYPE_CHECKING:
    from zerogap.inference.panel import Panel
    from zerogap.inference.summary import Summary

_WHOLE_SECONDS = r"^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:\.0+)?$"
_MIDNIGHT = r"^(\d{4}-\d\d-\d\d) 00:00:00$"
_MICROSECONDS_PER_DAY = 86_400e6


@dataclass(frozen=True, kw_only=True, eq=False)
class FrameReader:
    """How a table's cells become the frame that a formula is fitted to."""

    columns: tuple[Column, ...]
    keys: tuple[str, ...]  # Columns that only group the rows. They may have millions of levels.
    whole_keys: tuple[str, ...]  # Those of them that held only whole numbers.
    missing: tuple[str, ...]
    conventions: Conventions | None = None

    def kinds(self, names: Any = None) -> dict[str, Kind]:
        """Of these columns, or of all."""
        kinds: dict[str, Kind] = dict.fromkeys(self.keys, "category")
        kinds |= {column.name: column.read_as for column in self.columns}
        return {name: kind for name, kind in kinds.items() if names is None or name in names}

    def table(
        self, data: Any, options: ReadOptions | None = None, every_row: bool = False
    ) -> TableReader:
        recipe = Recipe(
            encoding=Encoding(self.columns),
            clusters=self.keys,
            missing=self.missing,
            conventions=self.conventions,
        )
        return recipe.table(data, options, every_row)

    def frame(self, rows: pl.DataFrame) -> pl.DataFrame:
        """From parsed rows."""
        typed = [
            _typed(column, rows[column.name]) for column in self.columns if column.name in rows
        ]
        for name in filter(rows.columns.__contains__, self.keys):
            keys = keys_of(rows[name])
            typed.append(keys.cast(pl.Int64, strict=False) if name in self.whole_keys else keys)
        return pl.DataFrame([*typed, rows[LINE]])

    def read(self, data: Any, options: ReadOptions | None, names: Any) -> pl.DataFrame:
        table = self.table(data, options, every_row=names is not None)
        return self.frame(pl.concat(table.rows(self.kinds(names))))


def keys_of(cells: pl.Series) -> pl.Series:
    """Spelt alike, whichever kind of file held them: a date may come with its midnight."""
    cells = cells.cast(pl.String)
    distinct = cells.unique().drop_nulls()
    keys = level_keys(distinct, keep_case=True).str.replace(_WHOLE_SECONDS, "$1 $2")
    keys = keys.str.replace(_MIDNIGHT, "$1")
    return cells if keys.equals(distinct) else cells.replace(distinct, keys)


def are_whole(cells: pl.Series) -> bool:
    """Whether the keys are whole numbers, with no zero in front to tell 07 from 7."""
    keys = keys_of(cells.unique().drop_nulls())
    return bool(keys.cast(pl.Int64, strict=False).cast(pl.String).equals(keys))


def _typed(column: Column, cells: pl.Series) -> pl.Series:
    if column.kind == "date":
        return (cells * _MICROSECONDS_PER_DAY).round().cast(pl.Int64).cast(pl.Datetime("us"))
    coded = column.codes(cells).replace(-1, None) if column.levels else cells
    return typed_values(column, coded).alias(column.name)


@dataclass(frozen=True, kw_only=True, eq=False)
class TablePanel:
    """What `zerogap fit` makes of a formula with absorbed effects or instruments.

    Attributes
    ----------
    result : OlsResult
        The fit, with its `params`, `fixed_effects()` and `first_stage`.
    certificate_ : LeastSquaresCertificate
        The proof that the fit is optimal.

    Examples
    --------
    >>> import contextlib, io, tempfile
    >>> import zerogap as zg
    >>> from zerogap.cli import main
    >>> table, formula = str(zg.datasets.path("penguins")), "body_mass_g ~ sex | species"
    >>> with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
    ...     _ = main(["fit", table, "--formula", formula, "-o", f"{folder}/m.zg"])
    ...     model = zg.load(f"{folder}/m.zg")
    >>> list(model.result.fixed_effects())
    ['species']
    """

    reader: FrameReader
    result: OlsResult

    @property
    def panel(self) -> "Panel | None":
        """:meta private:"""
        return self.result.panel

    @property
    def design(self) -> Design:
        """:meta private:"""
        return self.result.design

    @property
    def certificate_(self) -> LeastSquaresCertificate:
        """The proof that the fit is optimal."""
        return self.result.certificate_

    @property
    def inputs(self) -> set[str]:
        """The columns that a prediction needs.

        :meta private:
        """
        effects = self.panel.effects if self.panel else ()
        return {*self.design.columns, *(name for effect in effects for name in effect.variables)}

    def _as_fitted(self) -> Fitted:
        return self.result._as_fitted()

    def frame(self, data: Any, names: Any = None, options: ReadOptions | None = None) -> Frame:
        """These columns of a table, or all that were fitted, as the formula takes them.

        :meta private:
        """
        return as_frame(with_polars(FrameReader.read, self.reader, data, options, names))

    def _verify_panel(self, data: Any, y: Any, weights: Any) -> LeastSquaresCertificate:
        return self.result._verify_panel(self.frame(data).native, y, weights)

    def predict(self, data: Any) -> Floats:
        """Predict each row of a table.

        Parameters
        ----------
        data : DataFrame, dict or path
            Rows with the regressors and the columns of the effects.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN for a row that is incomplete, or that the fitted rows do not determine.

        Examples
        --------
        >>> import contextlib, io, tempfile
        >>> import zerogap as zg
        >>> from zerogap.cli import main
        >>> table, formula = str(zg.datasets.path("penguins")), "body_mass_g ~ sex | species"
        >>> with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        ...     _ = main(["fit", table, "--formula", formula, "-o", f"{folder}/m.zg"])
        ...     model = zg.load(f"{folder}/m.zg")
        >>> model.predict({"sex": ["male"], "species": ["Gentoo"]}).round(-1)
        array([5420.])
        """
        return self.predicted(self.frame(data, self.inputs))[0]

    def predicted(self, frame: Frame, with_response: bool = False) -> tuple[Floats, DesignRows]:
        """The predictions, and the rows that gave them: none with a level that was not fitted.

        :meta private:
        """
        rows = self.design.rows(frame, with_response=with_response, skip_unseen=True)
        if self.design.levels and not rows.complete.all():
            warn_of_new_level(self.design, frame, with_response)
        return self.result._predicted(frame, rows), rows

    def summary(self, alpha: float = 0.05) -> "Summary":
        """Tabulate the coefficients with their standard errors, tests and intervals.

        Parameters
        ----------
        alpha : float, default=0.05
            One minus the level of the confidence intervals.

        Returns
        -------
        Summary
            A table that prints as text.

        Examples
        --------
        >>> import contextlib, io, tempfile
        >>> import zerogap as zg
        >>> from zerogap.cli import main
        >>> table, formula = str(zg.datasets.path("penguins")), "body_mass_g ~ sex | species"
        >>> with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        ...     _ = main(["fit", table, "--formula", formula, "-o", f"{folder}/m.zg"])
        ...     model = zg.load(f"{folder}/m.zg")
        >>> model.summary().title
        'Least squares of body_mass_g'
        """
        return self.result.summary(alpha)


def as_frame(typed: pl.DataFrame) -> Frame:
    """Its messages then give line numbers."""
    return Frame(typed, typed[LINE])


def of_table(model: object) -> TablePanel:
    """The command line cannot tell how a frame's columns would be written in a file."""
    if not isinstance(model, TablePanel):
        raise InputError("This is a result of zg.ols, for Python only. See fit --formula.")
    return model
