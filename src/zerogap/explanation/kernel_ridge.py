"""The report on kernel ridge regression, and on any model over centres: a function
Σcⱼ·K(zⱼ, x) + b that minimises a loss plus a penalty on its norm."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.explanation.arithmetic import amount, total
from zerogap.explanation.document import (
    Block,
    Cell,
    Document,
    Equation,
    Facts,
    Figure,
    Formula,
    Section,
    Table,
    derivation,
    most_important,
    number,
    selection_note,
    sentences,
    superscript,
)
from zerogap.explanation.drawing import POINTS_DRAWN, label_axes, sampled_rows, scatter
from zerogap.explanation.subject import Subject, checked_part
from zerogap.kernels.expansion import Expansion
from zerogap.language import tr
from zerogap.model import KernelExpansion

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def report(subject: Subject, part: int | None, at: None) -> Document:
    certificate = subject.spec.family.verify(subject.model, subject.X, subject.y, subject.weights)
    steps = _Steps(subject, part, certificate)
    sections = [
        Section(tr("The fitted function"), list(steps.function())),
        *derivation(
            (tr("What is minimised"), steps.objective()),
            (tr("Why this is the minimum"), steps.proof()),
        ),
    ]
    opening: list[Block] = [steps.facts(), subject.summary()]
    return Document(subject.title(), str(certificate), certificate.ok, opening, sections)


class _Steps:
    def __init__(self, subject: Subject, part: int | None, certificate: Any) -> None:
        assert isinstance(subject.form, KernelExpansion)
        self._subject, self._form, self._settings = subject, subject.form, subject.model.settings
        self._certificate, self._is_svm = certificate, isinstance(certificate, SvmCertificate)
        noun = "sub-problem" if subject.spec.classifies else "target"
        self._output = checked_part(part or 0, len(self._form.intercept), noun)
        self._c = self._form.coefficients_of(self._output)
        self._weights = np.ones(len(subject.y)) if subject.weights is None else subject.weights

    def facts(self) -> Facts:
        kernel = self._form.kernel.name
        facts: dict[str, Cell] = {tr("Kernel"): tr("callable" if callable(kernel) else kernel)}
        if self._subject.is_over_centres:
            facts[tr("Centres")] = len(self._c)
        if self._is_svm:
            facts[tr("Relative gap")] = number(self._certificate.gap, 2)
        else:
            facts[tr("Relative residual")] = number(self._certificate.residual, 2)
        return Facts(facts)

    @property
    def _own_certificate(self) -> SvmCertificate:
        whole: SvmCertificate = self._certificate
        return whole[self._output] if whole.parts else whole

    @cached_property
    def _observed_and_predicted(self) -> tuple[Floats, Floats]:
        both = np.asarray(self._subject.y, float), self._subject.model.predict(self._subject.X)
        observed, predicted = (of.reshape(len(of), -1)[:, self._output] for of in both)
        return observed, predicted

    def function(self) -> Iterator[Block]:
        subject, kernel = self._subject, self._form.kernel
        if len(self._form.intercept) > 1:
            classifies = subject.spec.classifies
            name = (
                subject.output_name(self._output) if classifies else subject.targets[self._output]
            )
            yield tr(
                "This is the function for {name}. For another, give part= or --part.", name=name
            )
        if subject.is_over_centres:
            yield tr(
                "The function is a sum over the centres z, which are a few of the training rows."
            )
        else:
            yield tr("The function is a sum over all the training rows z.")
        yield Formula(f"f(x) = ΣcⱼK(zⱼ,x) + b,  b = {amount(self._form.intercept[self._output])}")
        if not kernel.is_given:
            values = {
                "gamma": f"γ = {number(kernel.gamma)}",
                "coef0": f"c = {number(kernel.coef0)}",
            }
            clauses = [text for name, text in values.items() if name in kernel.spec.parameters]
            formula = kernel.spec.text.format(degree=superscript(kernel.degree))
            yield Formula(",  ".join([f"K(x,z) = {formula}", *clauses]))
        yield from self._largest_coefficients()
        if subject.spec.classifies:
            share = np.average(subject.model.predict(subject.X) == subject.y, weights=self._weights)
            yield tr("On these rows, the accuracy is {share:.2%}.", share=share)
        else:
            error = np.sqrt(self._squared_errors() / self._weights.sum())
            yield tr(
                "On these rows, the root mean square error is {error}.", error=number(error, 4)
            )
            n_rows = len(self._weights)
            rows = sampled_rows(n_rows, POINTS_DRAWN)
            caption = sentences(
                tr("Each row's target against its prediction."),
                selection_note(
                    rows, n_rows, tr("Showing a sample of {shown:,} of {total:,} rows.")
                ),
            )
            yield Figure(partial(self._draw, rows=rows), caption)

    def _largest_coefficients(self) -> Iterator[Block]:
        subject, used = self._subject, np.flatnonzero(self._c)
        if len(shown := used[most_important(np.abs(self._c[used]))]) == 0:
            return
        if subject.has_support_vectors:
            names = [tr("row {row}", row=row) for row in subject.rows[self._form.support[shown]]]
        else:
            names = [tr("vector {number}", number=k + 1) for k in shown]
        which = tr("Showing {shown:,} of {total:,} coefficients: the largest.")
        columns: Any = [("z", names), (tr("coefficient"), self._c[shown])]
        yield Table.of_columns(columns, selection_note(shown, len(used), which))

    def _squared_errors(self) -> float:
        return float(self._weights @ np.subtract(*self._observed_and_predicted) ** 2)

    def _draw(self, ax: "Axes", rows: Indices) -> None:
        observed, predicted = (values[rows] for values in self._observed_and_predicted)
        scatter(ax, predicted, observed, len(observed))
        target = self._subject.targets[self._output]
        label_axes(ax, tr("predicted {target}", target=target), target)

    def _squared_norm(self) -> float:
        """cᵀKc."""
        form = self._form
        if form.kernel.is_given:  # Only an exact model has such a kernel.
            rows = self._subject.X if form.kernel.is_precomputed else form.vectors
            values = self._subject.model.predict(rows).reshape(rows.shape[0], -1)
            return float(self._c @ (values - form.intercept)[:, self._output])
        among = Expansion(form.kernel, form.vectors)
        return float(self._c @ among.own_sums(self._c[:, None], 1)[:, 0])

    def objective(self) -> Iterator[Block]:
        yield tr(
            "The objective is a loss on the rows plus a penalty on the function's squared norm, "
            "which is the sum of cⱼcₖK(zⱼ,zₖ). Each row's loss counts by its weight s."
        )
        penalty = self._squared_norm() / 2
        if self._is_svm:
            classifies = self._subject.spec.classifies
            miss = "1 − yᵢf(xᵢ)" if classifies else "|yᵢ − f(xᵢ)| − ε"
            yield Formula(f"J = CΣsᵢmax(0, {miss})  + ½cᵀKc")
            loss = self._own_certificate.primal - penalty
        else:
            yield Formula("J = ½Σsᵢ(f(xᵢ) − yᵢ)²  + ½αcᵀKc")
            loss = self._squared_errors() / 2
            penalty *= self._settings.alphas(len(self._form.intercept))[self._output]
        if np.isfinite(loss):
            yield Equation("J", total(amount(loss), amount(penalty)), amount(loss + penalty))

    def proof(self) -> Iterator[Block]:
        if self._is_svm:
            own = self._own_certificate
            yield tr(
                "The rows' losses give multipliers, whose dual objective is {dual}. No function of "
                "these centres has a lower J than that, and this one's is {primal}.",
                dual=number(own.dual),
                primal=number(own.primal),
            )
        else:
            yield tr(
                "At the minimum, the weighted residuals balance the penalty. With an intercept, "
                "they also add up to zero. The certificate measures how far that is from true."
            )
            if self._subject.is_over_centres:
                yield Formula("Σsᵢ(f(xᵢ) − yᵢ)K(zⱼ,xᵢ)  + αΣcₖK(zⱼ,zₖ) = 0")
            else:
                yield Formula("sᵢ(f(xᵢ) − yᵢ) + αcᵢ = 0")
        if self._subject.is_over_centres:
            yield tr(
                "That proves the best function over the span of these centres only. The exact "
                "model may use every row, so its objective can be lower."
            )
