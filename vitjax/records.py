"""Between typed settings (dataclasses) and the plain dictionaries of configs and JSON files."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vitjax.errors import UserError


def structure[T](data: Mapping[str, Any], record: type[T], where: str = "config") -> T:
    """Builds the dataclass `record`, refusing unknown keys and values of the wrong type."""
    import cattrs

    try:
        return cattrs.Converter(forbid_extra_keys=True).structure(data, record)
    except cattrs.BaseValidationError as error:
        problems = cattrs.transform_error(error, where, _describe)
        raise UserError("; ".join(problems)) from error


def _describe(error: BaseException, _expected: type | None) -> str:
    return f"missing {error}" if isinstance(error, KeyError) else str(error)


def frozen(value: Any) -> Any:
    """`value` with lists as tuples: JSON has only the former, and Linen modules must hash."""
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat = {}
    for key, value in data.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = frozen(value)
    return flat


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(data, dict):
        raise UserError(f"{path} does not hold a JSON object.")
    return data


def write_text(path: Path, text: str) -> None:
    """Replaces the file in one step, so that a killed process leaves the old one or the new."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8")
    os.replace(draft, path)
