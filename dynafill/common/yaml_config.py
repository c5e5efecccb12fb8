"""Loads a typed configuration from a YAML file and command-line options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import msgspec
from msgspec import inspect

from dynafill.common.errors import DynaFillError

MAX_CONFIG_BYTES = 10**6  # A larger file is data that was passed to the wrong option.
NONE_TEXT = "none"  # The docs' spelling of YAML's `null`, in any case.


def load_yaml_config[Config](
    config_type: type[Config], config_path: Path | None, overrides: Mapping[str, object]
) -> Config:
    """Return the defaults of `config_type`, overridden by the file at `config_path` and then by `overrides`."""
    return convert_config(config_type, read_config_values(config_path, overrides), config_path)


def read_config_values(config_path: Path | None, overrides: Mapping[str, object]) -> dict[str, Any]:
    """Return the values in the YAML file at `config_path`, if any, updated with the `overrides` that are not None."""
    file_values = _read_yaml_mapping(config_path) if config_path else {}
    return file_values | {key: value for key, value in overrides.items() if value is not None}


def convert_config[Config](config_type: type[Config], values: Mapping[str, object], config_path: Path | None) -> Config:
    """Validate `values` and convert them to the msgspec struct `config_type`. Error messages name `config_path`."""
    try:
        return msgspec.convert(normalize_config_values(config_type, values), config_type, strict=False)
    except msgspec.MsgspecError as error:
        raise _build_config_error(config_path, str(error)) from None


def normalize_config_values(config_type: type, values: Mapping[str, object]) -> dict[str, object]:
    """Return `values` with `none` as None and a single item as a list, where the field of `config_type` allows it."""
    struct_type = cast(inspect.StructType, inspect.type_info(config_type))
    field_types = {field.encode_name: field.type for field in struct_type.fields}
    return {key: _normalize_value(key, value, field_types.get(key)) for key, value in values.items()}


def _normalize_value(key: str, value: object, field_type: inspect.Type | None) -> object:
    alternatives = field_type.types if isinstance(field_type, inspect.UnionType) else (field_type,)
    is_optional = any(isinstance(alternative, inspect.NoneType) for alternative in alternatives)
    if isinstance(value, str) and value.lower() == NONE_TEXT:
        if is_optional:
            return None
        value = NONE_TEXT
    for alternative in alternatives:
        if isinstance(alternative, inspect.IntType) and isinstance(value, str) and value.endswith(".000"):
            raise DynaFillError(f"`{key}: {value}` is ambiguous: write the integer without a point")
        if isinstance(alternative, inspect.VarTupleType) and _is_single_item(value, alternative.item_type):
            return [value]
    return value


def _is_single_item(value: object, item_type: inspect.Type) -> bool:
    if isinstance(item_type, inspect.TupleType):  # as in `crops: [96, 256]`
        return isinstance(value, list) and len(value) > 0 and not isinstance(value[0], list | tuple)
    return isinstance(value, str | int | float)


def _read_yaml_mapping(config_path: Path) -> dict[str, Any]:
    import yaml  # Imported here to keep --help fast.

    from dynafill.common.yaml_loader import StrictYamlLoader

    byte_count = config_path.stat().st_size
    if byte_count > MAX_CONFIG_BYTES:
        raise DynaFillError(f"{config_path} is over 1 MB ({byte_count} bytes): expected a YAML configuration file")
    try:
        document = yaml.load(config_path.read_bytes(), StrictYamlLoader)
        return msgspec.convert({} if document is None else document, dict[str, Any])
    except yaml.reader.ReaderError:
        raise _build_config_error(config_path, "the file is not UTF-8 text: save it as UTF-8") from None
    except (yaml.YAMLError, ValueError, msgspec.MsgspecError) as error:
        raise _build_config_error(config_path, str(error)) from None


def _build_config_error(config_path: Path | None, cause: str) -> DynaFillError:
    if config_path is None:
        return DynaFillError(f"invalid setting: {cause}")
    return DynaFillError(f"invalid setting (with {config_path}): {cause}")
