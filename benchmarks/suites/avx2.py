"""The two headline races again, with every contestant held to the instructions of most laptops."""

from dataclasses import replace

from benchmarks.libraries import SKLEARN
from benchmarks.tables import tables_of

_HASWELL = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+lzcnt,+movbe,+popcnt,+sse4.2,+ssse3,"
    "+cx16,+xsave",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
_SLOW_IN_SCIKIT_LEARN = ("fashion-binary", "flights", "diamonds")


def _held(table, about, tasks):
    name, title = f"{table.name}-avx2", f"{table.title}, on AVX2"
    return replace(table, name=name, title=title, about=about, tasks=tasks, environment=_HASWELL)


_KERNEL_FIT = tables_of("kernel")["kernel-fit"]
_LEAST_SQUARES = tables_of("least_squares")["least-squares"]
TABLES = [
    _held(
        _KERNEL_FIT,
        """
Numba, NumPy and OpenBLAS are held to AVX2, which intelex takes by itself. scikit-learn is left out
where intelex is several times as fast.
""",
        {
            name: replace(task, without=(SKLEARN,)) if name in _SLOW_IN_SCIKIT_LEARN else task
            for name, task in _KERNEL_FIT.tasks.items()
            if name != "fashion-whole"
        },
    ),
    _held(
        _LEAST_SQUARES,
        "Held in the same way.",
        {name: task for name, task in _LEAST_SQUARES.tasks.items() if task[2] == "C"},
    ),
]
