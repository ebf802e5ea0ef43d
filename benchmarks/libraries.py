"""The three libraries that offer scikit-learn's estimators, each at its best settings."""

import warnings
from functools import partial
from importlib import import_module

OURS, SKLEARN, INTEL = "zerogap", "scikit-learn", "scikit-learn-intelex"
_PEERS_CACHE_MEGABYTES = 2000


def estimator(library, name, **parameters):
    """An unfitted estimator, or None where the library has no version of its own."""
    if library == OURS:
        return getattr(import_module("zerogap"), name)(**parameters)
    package = "sklearn" if library == SKLEARN else "sklearnex"
    module = import_module(f"{package}.{'svm' if 'SV' in name else 'linear_model'}")
    warnings.simplefilter("ignore")  # Deprecations and early stops would flood the terminal.
    if not hasattr(module, name):
        return None
    model = getattr(module, name)(**parameters)
    if "cache_size" in model.get_params():
        model.set_params(cache_size=_PEERS_CACHE_MEGABYTES)
    return model


def each(contestant, libraries=(OURS, SKLEARN, INTEL)):
    """A table's contestants, from one function of (library, task)."""
    return {library: partial(contestant, library) for library in libraries}
