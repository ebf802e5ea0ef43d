"""LinearSVC and LinearSVR, on rows in memory or anywhere else."""

import numpy as np

from zerogap.certificate import SvmCertificate
from zerogap.matrix.dataset import Block, Dataset
from zerogap.runtime.control import Control
from zerogap.runtime.threads import parallel_map, thread_count
from zerogap.svm.linear.plane_fit import Fitted, PlaneFit
from zerogap.svm.linear.primal import LARGE, arithmetic
from zerogap.svm.linear.streaming import task_of
from zerogap.svm.linear.task import Task
from zerogap.svm.models import LinearModel, Witness
from zerogap.svm.settings import SvmSettings
from zerogap.svm.training import Training


def fit_linear(
    training: Training, settings: SvmSettings, control: Control, warm_start: LinearModel | None
) -> LinearModel:
    return _fit(Task.in_memory(training, settings), control, warm_start)


def fit_linear_dataset(
    dataset: Dataset, settings: SvmSettings, control: Control, warm_start: LinearModel | None = None
) -> LinearModel:
    """The same fit by passes over rows that lie anywhere, in memory that they do not enlarge."""
    return _fit(task_of(dataset, settings), control, warm_start)


def _fit(task: Task, control: Control, earlier: LinearModel | None) -> LinearModel:
    count, entries = len(task.names), task.overview.n_rows * task.overview.row_entries
    threads = thread_count(task.settings.n_jobs) if entries >= LARGE else 1
    side_by_side = min(threads, count) if isinstance(task.source, Block) else 1
    control.expect(count)

    def solve(part: int) -> Fitted:
        with arithmetic(entries):
            fitted = PlaneFit(task, part, threads // side_by_side, control).fit(earlier)
        control.finish_part()
        return fitted

    return _model(task, parallel_map(solve, range(count), side_by_side))


def _model(task: Task, fits: list[Fitted]) -> LinearModel:
    points, rows, multipliers = zip(*(fitted.candidate for fitted in fits), strict=True)
    planes = np.array([point.plane[1:] for point in points])
    norms = np.sqrt(np.einsum("ij,ij->i", planes, planes)).tolist()
    return LinearModel(
        settings=task.settings,
        n_features=planes.shape[1],
        classes=task.classes,
        class_weights=task.class_weights,
        planes=planes,
        intercept=np.array([task.intercept(point.plane) for point in points]),
        witnesses=tuple(map(Witness, (point.width for point in points), rows, multipliers)),
        certificate=SvmCertificate.worst_of([fitted.certificate for fitted in fits]),
        margins=np.array([2 / norm if norm else np.inf for norm in norms]),
        iterations=np.array([fitted.iterations for fitted in fits]),
    )
