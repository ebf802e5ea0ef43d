"""Stand-ins for the programs of LIBSVM and LIBLINEAR, with their flags, output and files."""

import sys
from functools import partial

from zerogap.cli import main, prepare_process


def _executable(program: str) -> int:
    prepare_process()
    return main([program, *sys.argv[1:]])


# Scripts such as grid.py take the path of a single executable.
svm_train = partial(_executable, "svm-train")
svm_predict = partial(_executable, "svm-predict")
svm_scale = partial(_executable, "svm-scale")
liblinear_train = partial(_executable, "liblinear-train")
liblinear_predict = partial(_executable, "liblinear-predict")
