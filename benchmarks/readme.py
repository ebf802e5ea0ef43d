"""The README's headline figures, which are worked out from docs/benchmarks.md."""

import re
from statistics import geometric_mean

from benchmarks import page

README = page.PAGE.parent.parent / "README.md"
_FASTER = "the faster of scikit-learn and scikit-learn-intelex"
# The job, its peers, and the tables, or TABLE/TASK, that measure it.
HEADLINES = [
    ("Kernel SVM fit, on tables that we did not tune to", _FASTER, "kernel-untuned"),
    ("Kernel SVM fit, on the tables that we tuned to", "the same", "kernel-fit"),
    ("Kernel SVM prediction", "the same", "kernel-predict"),
    ("Least squares", "the same", "least-squares"),
    ("Search over C and gamma", "`GridSearchCV`", "tuning"),
    ("`KernelRidge`", "scikit-learn", "kernel-ridge"),
    ("`LinearSVC`", "scikit-learn", "linear-fit"),
    ("Linear SVMs on text", "scikit-learn", "linear-text"),
    ("Fixed effects with clustered errors", "the faster of fixest and pyfixest", "fixed-effects"),
    ("Lasso paths", "the fastest of scikit-learn, celer and adelie", "lasso-paths"),
    ("`svm-train a9a`", "LIBSVM", "programs/svm-train, 32,561 rows"),
]


def _rows(source):
    table, _, task = source.partition("/")
    rows = page.sections()[table].rows()
    return [rows[task]] if task else rows.values()


def headline_table():
    lines = ["| Job | Beside | Tasks | Speed-up | Range |", "|---|---|---|---|---|"]
    for job, peers, *sources in HEADLINES:
        _, ratios = page.speed_ups([row for source in sources for row in _rows(source)])
        least, mean, most = (page.digits(f(ratios)) for f in (min, geometric_mean, max))
        extent = f"{least}× to {most}×" if len(ratios) > 1 else ""
        lines.append(f"| {job} | {peers} | {len(ratios)} | **{mean}×** | {extent} |")
    return "\n".join(lines) + "\n"


def rewrite():
    text = README.read_text("utf-8")
    old = re.search(r"^\| Job \|.*\n(\|.*\n)+", text, re.M)[0]
    README.write_text(text.replace(old, headline_table()), "utf-8")
