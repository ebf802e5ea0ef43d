"""The five programs' flags and defaults."""

from zerogap.cli.libsvm.program import FOLDS, QUIET, WEIGHT, Flag, Program, whole

_TRAINING_FILES = "training_set_file [model_file]"
_PREDICTION_FILES = "test_file model_file output_file"
_TUBE = "the width of the tube within which regression errors are free"
_PREDICTION_FLAGS = {
    "b": Flag("probability", "1 writes probabilities too", whole, 0),
    "q": QUIET,
}

svm_train = Program(
    "svm-train",
    _TRAINING_FILES,
    {
        "s": Flag("svm_type", "0 C-SVC, 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR", whole, 0),
        "t": Flag("kernel", "0 linear, 1 polynomial, 2 RBF, 3 sigmoid, 4 precomputed", whole, 2),
        "d": Flag("degree", "of the polynomial kernel (gamma*u'v + coef0)^degree", whole, 3),
        "g": Flag("gamma", "the kernel's scale; 0 means 1/(largest index)", default=0.0),
        "r": Flag("coef0", "the polynomial and sigmoid kernels' constant", default=0.0),
        "c": Flag("cost", "C, for C-SVC, epsilon-SVR and nu-SVR", default=1.0),
        "n": Flag("nu", "for nu-SVC, one-class and nu-SVR", default=0.5),
        "p": Flag("epsilon", _TUBE, default=0.1),
        "m": Flag("cache", "megabytes for kernel values (default: a share of the free memory)"),
        "e": Flag("tolerance", "the KKT violation at which to stop", default=0.001),
        "h": Flag("shrinking", "0 turns shrinking off", whole, 1),
        "b": Flag("probability", "1 trains for probabilities too", whole, 0),
        "w": WEIGHT,
        "v": FOLDS,
        "q": QUIET,
    },
    "kernel_training:train",
)

liblinear_train = Program(
    "liblinear-train",
    _TRAINING_FILES,
    {
        "s": Flag(
            "solver",
            "classification: 1 (default) or 2 squared hinge, 3 hinge, 5 squared hinge with an L1 "
            "penalty;\n\tregression: 11 or 12 squared loss, 13 absolute loss",
            whole,
        ),
        "c": Flag("cost", "C (default 1); with -C, the smallest to try"),
        "p": Flag("epsilon", f"{_TUBE} (default 0.1); with -C, the largest to try"),
        "n": Flag("nu", "for solver 21 alone, which is refused"),
        "e": Flag("tolerance", "the relative duality gap at which to stop, if below the default"),
        "B": Flag("bias", "if not negative, add a feature of this constant value", default=-1.0),
        "R": Flag("free_bias", "with -B 1, do not penalise the bias", default=False, n_values=0),
        "w": WEIGHT,
        "v": FOLDS,
        "C": Flag("search", "cross-validate to find C (and p)", default=False, n_values=0),
        "q": QUIET,
    },
    "linear_training:train",
)

svm_predict = Program("svm-predict", _PREDICTION_FILES, _PREDICTION_FLAGS, "predicting:predict")
liblinear_predict = Program(
    "liblinear-predict", _PREDICTION_FILES, _PREDICTION_FLAGS, "predicting:predict"
)

svm_scale = Program(
    "svm-scale",
    "data_filename",
    {
        "l": Flag("lower", "the features' lower limit", default=-1.0),
        "u": Flag("upper", "the features' upper limit", default=1.0),
        "y": Flag("y_limit", "scale the labels too, to this lower and upper limit", n_values=2),
        "s": Flag("save_file", "save the ranges", str),
        "r": Flag("restore_file", "use saved ranges and their limits", str),
    },
    "scaling:scale",
)
