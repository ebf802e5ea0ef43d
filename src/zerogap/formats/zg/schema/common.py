"""The fields that many records share."""

from zerogap.formats.zg.fields import (
    Field,
    Numbers,
    Real,
    Scalar,
    Setting,
)

TEXT, WHOLE, FLAG, REAL = Scalar(str), Scalar(int), Scalar(bool), Real()
FLOATS, INDICES = Numbers(("float64",)), Numbers(("int64",))
ANY_FLOATS = Numbers(("float64",), finite=False)
SETTING = Setting()  # The classes of settings check their own values.


def each(kind: Field, names: str) -> dict[str, Field]:
    return dict.fromkeys(names.split(), kind)


CERTIFICATE_FIELDS: dict[str, Field] = {"status": TEXT, "tol": REAL, "reason": TEXT}
