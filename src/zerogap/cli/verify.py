"""`zerogap verify`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zerogap.cli.options import Data, Json, Reading
from zerogap.errors import InputError
from zerogap.text import printable

if TYPE_CHECKING:
    from zerogap.fitted import Fitted


def verify(
    model: Path,
    data: Data,
    /,
    *,
    tol: float | None = None,
    json: Json = False,
    reading: Reading = Reading(),
) -> int:
    """Recompute a model's certificate from the model and its data alone. Exit with 1 if it fails.

    Parameters
    ----------
    model
        A .zg file, or a model of LIBSVM or LIBLINEAR.
    data
        The table, or the file in LIBSVM's format, that it was fitted to.
    tol
        For a model of LIBSVM or LIBLINEAR: the -e that it was trained with, if looser than usual.
    json
        Print the certificate as JSON.
    """
    from zerogap.cli import inputs, output
    from zerogap.explanation.document import counted
    from zerogap.fitted import as_fitted, is_panel

    loaded = inputs.load_model(model)
    is_bare = not is_panel(loaded) and inputs.is_bare(loaded)
    if tol is not None:
        if not is_bare:
            raise InputError(f"{model} records its own tolerance, so --tol does not apply.")
        loaded = inputs.with_settings(loaded, tol=tol)
    certificate: Any
    if is_panel(loaded):
        from zerogap.tables.panel import of_table
        from zerogap.tables.source import Source

        if reading.target or reading.weights:
            raise InputError("The model names its own target and weights.")
        frame = (panel := of_table(loaded)).frame(Source(data), None, reading)
        certificate = panel.result._verify_panel(frame.native, None, None)
        n_rows = len(frame)
    else:
        loaded, rows = inputs.with_training_data(loaded, data, reading)
        fitted, n_rows = as_fitted(loaded), len(rows.lines)
        certificate = fitted.spec.family.verify(fitted.core, rows.X, rows.y, rows.weights)
    inferred = _inferred_settings(fitted) if is_bare and math.isfinite(certificate.gap) else {}
    if json:
        facts: dict[str, Any] = {"ok": certificate.ok, "rows": n_rows}
        facts |= {"inferred_settings": inferred} if inferred else {}
        output.print_json(facts | {"certificate": output.certificate_facts(certificate)})
    else:
        print(printable(f"Checked {model} against {counted(n_rows, 'row')} of {data}."))
        if inferred:
            values = ", ".join(f"{name} = {value:.6g}" for name, value in inferred.items())
            print(f"The file records no settings. Those that suit it best: {values}.")
        print(certificate)
    return 0 if certificate.ok else 1


def _inferred_settings(fitted: "Fitted") -> dict[str, float]:
    """Those that a file of LIBSVM or LIBLINEAR leaves out."""
    settings = fitted.core.settings
    names = [name for name in ("C", "nu", "epsilon") if name in fitted.spec.parameters]
    weights = settings.class_weight or {}
    return {name: getattr(settings, name) for name in names} | {
        f"weight of {label}": weight for label, weight in weights.items()
    }
