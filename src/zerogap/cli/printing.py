"""Results for people and for scripts."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from zerogap.arrays import Array
from zerogap.certificate import Certificate
from zerogap.text import printable_json


def shown_labels(labels: Array) -> Array:
    """Classes that are whole numbers as such: 1, and not 1.0."""
    is_whole = labels.dtype.kind == "f" and ((labels % 1 == 0) & (abs(labels) < 2**53)).all()
    return labels.astype(np.int64) if is_whole else labels


def certificate_facts(certificate: Certificate) -> dict[str, Any]:
    facts = {field.name: getattr(certificate, field.name) for field in fields(certificate)}
    if "parts" in facts:
        facts["parts"] = [certificate_facts(part) for part in facts["parts"]]
    return {"ok": certificate.ok, **facts}


def print_json(facts: Mapping[str, Any]) -> None:
    print(printable_json(json.dumps(_plain(facts), indent=2, ensure_ascii=False)))


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
