"""The explanation of a whole support vector machine, of one sub-problem or of many."""

from collections.abc import Iterator

import numpy as np

from zerogap.arrays import Indices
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
    shortened,
)
from zerogap.explanation.subject import Subject, checked_part
from zerogap.explanation.svm.derivation import Derivation
from zerogap.explanation.svm.figures import Confusion
from zerogap.explanation.svm.subproblem import (
    Evidence,
    Function,
    gather,
    knows_its_rows,
    training_of,
)
from zerogap.svm.certify import verify
from zerogap.svm.models import KernelModel, SvmModel

_DIGESTS = 2  # Sub-problems shown beside the one derived in full: all, with three classes.
_PAIRS_LISTED = 15  # All, with six classes.


def report(subject: Subject, part: int | None) -> Document:
    model, training = subject.model, training_of(subject)
    if training is not None and knows_its_rows(subject):
        others = hardest_first(model)[1 : 1 + _DIGESTS * (part is None)].tolist()
        evidence = gather(subject, training, [chosen_part(model, part), *others])
    else:
        evidence = Evidence(verify(model, subject.X, subject.y, subject.weights), [])
    certificate, sections = evidence.certificate, _derivations(model, evidence)
    if model.classes is not None:
        outcome = Section("How the rows are classified", list(_outcome(subject, evidence)))
        sections.insert(len(sections) if len(model.intercept) == 1 else 0, outcome)
    verdict = "From the fit, not recomputed. " * (evidence.sample is not None) + str(certificate)
    opening = [_facts(model, certificate), subject.summary(), *_caveats(evidence)]
    return Document(subject.title(), verdict, certificate.ok, opening, sections)


def _caveats(evidence: Evidence) -> Iterator[Block]:
    if not evidence.machines:
        yield (
            "The derivation is left out, since the model's multipliers cannot be matched with "
            "these rows. It was fitted to other data, or its file does not number its rows."
        )
    if evidence.sample is not None:
        yield (
            "At this size the certificate is the fit's own: zg.verify or zerogap verify recomputes "
            "it from every row. Here, all the support vectors were matched with their rows, and f "
            f"was evaluated on a random sample of {len(evidence.sample):,} rows, which meet the "
            "KKT conditions of what is derived below. Plots and error rates are that sample's."
        )


def _facts(model: SvmModel, certificate: SvmCertificate) -> Facts:
    settings = model.settings
    facts: dict[str, Cell] = {"Loss": settings.loss.replace("_", " ")}
    if isinstance(model, KernelModel):
        kernel = "callable" if callable(settings.kernel) else settings.kernel
        facts = {"Kernel": kernel, "Support vectors": model.dual_coef.shape[1]}
    if certificate.parts:  # Each has a primal and a dual of its own.
        facts["Sub-problems"] = len(certificate.parts)
    else:
        facts["Primal"], facts["Dual"] = certificate.primal, certificate.dual
    facts["Relative gap"] = number(certificate.gap, 2)
    facts["KKT violation"] = number(certificate.kkt_violation, 2)
    return Facts(facts)


def hardest_first(model: SvmModel) -> Indices:
    """The sub-problems, from the narrowest margin to the widest."""
    if model.margins is None:
        return np.arange(len(model.intercept))
    return np.argsort(model.margins, kind="stable")


def chosen_part(model: SvmModel, part: int | None) -> int:
    if part is None:
        return int(hardest_first(model)[0])
    return checked_part(part, len(model.intercept), "sub-problem")


def _derivations(model: SvmModel, evidence: Evidence) -> list[Section]:
    certificate, machines, _ = evidence
    if not machines:
        return []
    first, *others = (Derivation(machine, certificate[machine.f.number]) for machine in machines)
    if len(model.intercept) == 1:
        return first.sections()
    overview = Section("The sub-problems", list(_overview(model, certificate, machines[0].f.name)))
    return [overview, *first.sections(), *(other.digest() for other in others)]


def _overview(model: SvmModel, certificate: SvmCertificate, derived: str) -> Iterator[Block]:
    count = len(model.intercept)
    if isinstance(model, KernelModel):
        yield f"Each pair of classes has a machine of its own, {count:,} in all, and they vote."
    else:
        yield "Each class has a machine of its own, against the rest. The highest f wins."
    shown = np.arange(count) if count <= _PAIRS_LISTED else hardest_first(model)[:_PAIRS_LISTED]
    parts = [certificate[k] for k in shown]
    columns: list[Column] = [
        ("part", [str(k) for k in shown]),
        ("sub-problem", [Function(model, k).name for k in shown]),
        *([] if model.margins is None else [("margin", list(model.margins[shown]))]),
        ("primal", [found.primal for found in parts]),
        ("dual", [found.dual for found in parts]),
        ("status", [found.status for found in parts]),
    ]
    yield Table.of_columns(columns, shortened(shown, count, "sub-problems: the narrowest margins"))
    yield (
        f"The next steps derive {derived}. To derive another, give its number as part= or --part."
    )


def _outcome(subject: Subject, evidence: Evidence) -> Iterator[Block]:
    model, (_, machines, sample) = subject.model, evidence
    if sample is not None:
        confusion = Confusion.of(subject, sample)
    elif len(machines) == len(model.intercept) == 1:
        confusion = Confusion.of(subject, machines[0].members, machines[0].decisions > 0)
    else:
        confusion = Confusion.of(subject)
    yield from confusion.blocks(
        ("these {} rows" if sample is None else "a sample of {} rows")
        + ", by weight," * (subject.weights is not None)
    )
