"""The report on a support vector machine, of one sub-problem or of many.

Recomputing a kernel model's certificate takes a kernel value for each row and support vector. Where
that is too much, the fit's own certificate stands in, provided that a sample of the rows agrees.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.explanation.document import (
    Block,
    Cell,
    Column,
    Document,
    Facts,
    Section,
    Table,
    number,
    selection_note,
    sentences,
)
from zerogap.explanation.subject import Subject, checked_part
from zerogap.explanation.svm import result
from zerogap.explanation.svm.controls import controls
from zerogap.explanation.svm.derivation import SvmDerivation
from zerogap.explanation.svm.figures import ConfusionMatrix
from zerogap.explanation.svm.subproblem import (
    Solution,
    has_own_rows,
    solution_of,
    training_of,
)
from zerogap.language import tr
from zerogap.svm.certify import verify_expansion
from zerogap.svm.family import verify
from zerogap.svm.models import KernelModel, SvmModel
from zerogap.svm.subproblems import Subproblem, Training

_SUMMARISED = 2  # Sub-problems shown beside the one derived in full: all, with three classes.
_PAIRS_LISTED = 15  # All, with six classes.
# Multiplications, which take about two seconds on two cores. The kernel's function counts as 14.
_MOST_WORK, _FUNCTION_WORK = 2e11, 14
_MULTICLASS_PASSES = 3  # For the certificate, the confusion matrix and the derived pairs.
_SAMPLED_ROWS = 5000  # Enough for the plots, and for an error rate to about 1%.


class _Evidence(NamedTuple):
    certificate: SvmCertificate
    solutions: list[Solution]  # The one to derive, and then those to summarise.
    sample: Indices | None = None  # If there is one, the certificate is the fit's own.


def report(subject: Subject, part: int | None, at: None) -> Document:
    model, evidence = subject.model, _evidence(subject, part)
    certificate, sections = evidence.certificate, _results(subject, evidence)
    if model.classes is not None:
        outcome = Section(tr("How the rows are classified"), list(_outcome(subject, evidence)))
        sections = [*sections, outcome] if len(model.classes) == 2 else [outcome, *sections]
    for solution in evidence.solutions[:1]:
        sections += SvmDerivation(solution, certificate[solution.output]).sections()
        if blocks := list(controls(solution)):
            sections.append(Section(tr("Things to try"), blocks))
    verdict = str(certificate)
    if evidence.sample is not None:
        verdict = sentences(tr("From the fit, not recomputed."), verdict)
    opening = [_facts(model, certificate), subject.summary(), *_caveats(evidence)]
    return Document(subject.title(), verdict, certificate.ok, opening, sections)


def by_margin(model: SvmModel) -> Indices:
    """The sub-problems, from the narrowest margin to the widest."""
    if model.margins is None:
        return np.arange(len(model.intercept))
    return np.argsort(model.margins, kind="stable")


def chosen_part(model: SvmModel, part: int | None) -> int:
    if part is None:
        return int(by_margin(model)[0])
    return checked_part(part, len(model.intercept), "sub-problem")


def _evidence(subject: Subject, part: int | None) -> _Evidence:
    model, training, parts = subject.model, training_of(subject), []
    if training is not None and has_own_rows(subject):
        parts = [chosen_part(model, part)]
        if part is None:
            parts += by_margin(model)[1 : 1 + _SUMMARISED].tolist()
        if _is_too_costly(subject) and (sampled := _from_sample(subject, parts)):
            return sampled
        if len(model.intercept) == 1 and subject.form.coef is None:
            return _in_one_pass(subject, training)
    certificate = verify(model, subject.X, subject.y, subject.weights)
    return _Evidence(certificate, [solution_of(subject, output) for output in parts])


def _is_too_costly(subject: Subject) -> bool:
    model, n_rows = subject.model, len(subject.rows)
    if model.settings.kernel in ("linear", "precomputed"):
        return False
    work = len(model.support) * (subject.X.size + n_rows * _FUNCTION_WORK)
    passes = min(len(model.intercept), _MULTICLASS_PASSES)
    return bool(n_rows > _SAMPLED_ROWS and work * passes > _MOST_WORK)


def _from_sample(subject: Subject, parts: list[int]) -> _Evidence | None:
    """None if the fit left no proof, or if these rows contradict it."""
    certificate = subject.model.certificate
    if certificate is None:
        return None
    sample = np.random.default_rng(0).choice(len(subject.rows), _SAMPLED_ROWS, replace=False)
    solutions = [solution_of(subject, part, sample) for part in parts]
    allowed = 2 * max(certificate.tol, certificate.kkt_violation)
    agrees = all(solution.kkt_violation() <= allowed for solution in solutions)
    return _Evidence(certificate, solutions, sample) if agrees else None


def _in_one_pass(subject: Subject, training: Training) -> _Evidence:
    """The kernel sums are nearly all of a report's time, so those of the check are kept."""
    sign, decisions = subject.model.sign, np.zeros(len(subject.rows))

    def keep(
        _: int, part: Subproblem, beta: Floats, products: Floats, b: float
    ) -> tuple[Subproblem, Floats, Floats, float]:
        decisions[part.members] = sign * (products + b)
        return part, beta, products, b

    certificate = verify_expansion(subject.model, training, keep)
    return _Evidence(certificate, [solution_of(subject, 0, known=decisions)])


def _caveats(evidence: _Evidence) -> Iterator[Block]:
    if not evidence.solutions:
        yield tr(
            "The derivation is left out, since the model's multipliers cannot be matched with "
            "these rows. It was fitted to other data, or its file does not number its rows."
        )
    if evidence.sample is not None:
        yield tr(
            "At this size the certificate is the fit's own: zg.verify or zerogap verify recomputes "
            "it from every row. Here, all the support vectors were matched with their rows, and f "
            "was evaluated on a random sample of {count:,} rows, which meet the KKT conditions of "
            "what is derived below. Plots and error rates are that sample's.",
            count=len(evidence.sample),
        )


def _facts(model: SvmModel, certificate: SvmCertificate) -> Facts:
    settings = model.settings
    facts: dict[str, Cell] = {tr("Loss"): tr(settings.loss.replace("_", " "))}
    if isinstance(model, KernelModel):
        kernel = tr("callable") if callable(settings.kernel) else tr(settings.kernel)
        facts = {tr("Kernel"): kernel, tr("Support vectors"): model.dual_coef.shape[1]}
    if certificate.parts:  # Each has a primal and a dual of its own.
        facts[tr("Sub-problems")] = len(certificate.parts)
    else:
        facts[tr("Primal")], facts[tr("Dual")] = certificate.primal, certificate.dual
    facts[tr("Relative gap")] = number(certificate.gap, 2)
    facts[tr("KKT violation")] = number(certificate.kkt_violation, 2)
    return Facts(facts)


def _results(subject: Subject, evidence: _Evidence) -> list[Section]:
    certificate, solutions, _ = evidence
    if not solutions:
        return []
    first, *others = solutions
    if len(subject.form.intercept) == 1:
        return [result.section(first)]
    overview = Section(
        tr("The sub-problems"), list(_overview(subject, certificate, solutions[0].output))
    )
    return [
        overview,
        result.section(first),
        *(result.summary(each, certificate[each.output]) for each in others),
    ]


def _overview(subject: Subject, certificate: SvmCertificate, derived: int) -> Iterator[Block]:
    model, count = subject.model, len(subject.form.intercept)
    if isinstance(model, KernelModel):
        yield tr(
            "Each pair of classes has a machine of its own, {count:,} in all, and they vote.",
            count=count,
        )
    else:
        yield tr("Each class has a machine of its own, against the rest. The highest f wins.")
    shown = np.arange(count) if count <= _PAIRS_LISTED else by_margin(model)[:_PAIRS_LISTED]
    parts = [certificate[k] for k in shown]
    columns: list[Column] = [
        (tr("part"), [str(k) for k in shown]),
        (tr("sub-problem"), [subject.output_name(k) for k in shown]),
    ]
    if model.margins is not None:
        columns.append((tr("margin"), model.margins[shown]))
    columns += [
        (tr("primal"), [found.primal for found in parts]),
        (tr("dual"), [found.dual for found in parts]),
        (tr("status"), [tr(found.status) for found in parts]),
    ]
    yield Table.of_columns(
        columns,
        selection_note(
            shown, count, tr("Showing {shown:,} of {total:,} sub-problems: the narrowest margins.")
        ),
    )
    yield tr(
        "This report derives {name}. To derive another, give its number as part= or --part.",
        name=subject.output_name(derived),
    )


def _outcome(subject: Subject, evidence: _Evidence) -> Iterator[Block]:
    model, (_, solutions, sample) = subject.model, evidence
    if sample is not None:
        confusion = ConfusionMatrix.of(subject, sample)
    elif len(solutions) == len(model.intercept) == 1:
        confusion = ConfusionMatrix.of(subject, solutions[0].members, solutions[0].decisions > 0)
    else:
        confusion = ConfusionMatrix.of(subject)
    yield from confusion.blocks(
        "" if sample is None else tr("These figures are those of a sample."),
        "" if subject.weights is None else tr("Each row counts by its weight."),
    )
