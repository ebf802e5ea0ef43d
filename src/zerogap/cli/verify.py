"""`zerogap verify`."""

from pathlib import Path

from zerogap.cli.options import Data, Json, Reading


def verify(model: Path, data: Data, /, *, json: Json = False, reading: Reading = Reading()) -> int:
    """Recompute a model's certificate from the model and its data alone. Exit with 1 if it fails.

    Parameters
    ----------
    model
        A .zg file.
    data
        The table, or the file in LIBSVM's format, that it was fitted to.
    json
        Print the certificate as JSON.
    """
    from zerogap import verification
    from zerogap.cli import inputs, printing
    from zerogap.explanation.wording import counted

    loaded = inputs.load_model(model)
    rows = inputs.training_data(loaded, data, reading)
    certificate = verification.verify(inputs.core_of(loaded), rows.X, rows.y, rows.weights)
    if json:
        facts = printing.certificate_facts(certificate)
        printing.print_json({"ok": certificate.ok, "rows": len(rows.lines), "certificate": facts})
    else:
        print(f"Checked {model} against {counted(len(rows.lines), 'row')} of {data}.")
        print(certificate)
    return 0 if certificate.ok else 1
