"""Between typed settings (dataclasses) and the plain dictionaries of configs and JSON files."""

import numbers
import re
from collections.abc import Mapping
from typing import Any, get_args, get_origin

from vitjax.errors import UserError


def structure[T](data: Mapping[str, Any], record: type[T], where: str = "config") -> T:
    """Builds the dataclass `record`, refusing unknown keys and values of the wrong type."""
    import cattrs

    converter = cattrs.Converter(forbid_extra_keys=True)
    # By default cattrs would cast: "no" to True, 2.5 to 2, and a string to a tuple of its letters.
    for kind in (bool, int, float, str):
        converter.register_structure_hook(kind, _scalar)
    converter.register_structure_hook_factory(_is_tuple, _tuple_hook)
    try:
        return converter.structure(data, record)
    except cattrs.BaseValidationError as error:
        problems = cattrs.transform_error(error, where, _describe)
        raise UserError("; ".join(problems)) from error


def _scalar(value: Any, kind: type) -> Any:
    number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if isinstance(value, kind) or (
        number and (kind is float or (kind is not str and kind(value) == value))
    ):
        return kind(value)
    raise ValueError(f"expected {kind.__name__}, not {value!r}")


def _is_tuple(kind: Any) -> bool:
    return get_origin(kind) is tuple


def _tuple_hook(kind: Any, converter: Any) -> Any:
    """A single value stands for a tuple of one, or for every entry of a tuple of fixed length."""
    kinds = get_args(kind)

    def hook(value: Any, _: Any) -> tuple[Any, ...]:
        count = None if kinds[-1] is ... else len(kinds)
        items = value if isinstance(value, list | tuple) else [value] * (count or 1)
        if count not in (None, len(items)):
            raise ValueError(f"expected {count} values, not {value!r}")
        return tuple(converter.structure(x, kinds[i if count else 0]) for i, x in enumerate(items))

    return hook


def _describe(error: BaseException, _expected: type | None) -> str:
    return f"missing {error}" if isinstance(error, KeyError) else str(error)


def check_pattern(pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise UserError(f"{pattern!r} is not a regular expression ({error})") from error


class Options(dict[str, Any]):
    """Keywords as a field of a Linen module, which must hash."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def frozen(value: Any) -> Any:
    """`value` with lists as tuples: JSON has only the former, and Linen modules must hash."""
    if isinstance(value, Mapping):
        return Options({key: frozen(item) for key, item in value.items()})
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = frozen(value)
    return flat
