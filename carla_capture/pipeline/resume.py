"""The settings that a recording stores, and the check that a capture may append to an existing one."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

from carla_capture.client.versions import ServerIdentity
from carla_capture.config import ADJUSTABLE_KEYS, CaptureConfig, PairTolerances
from carla_capture.errors import CaptureError
from dynafill.recording import Recording
from dynafill.recording.schema import IMPORTED, get_parts_directory
from dynafill.recording.writer import list_stored_files

TOLERANCE_KEYS = PairTolerances.__struct_encode_fields__
SIMULATOR_DEPENDENT_KEYS = ("size", "profile")  # which are None until `resolve_defaults`
LAST_REQUIRED_KEY = "restart_loads"  # the later keys of `CaptureConfig` are stored only if they are not the default


def serialize_config(config: CaptureConfig, opendrive_xml: str | None) -> dict[str, Any]:
    """Return a recording's `settings`: `config` as JSON values, and the checksum of a custom map `opendrive_xml`."""
    settings = _convert_to_json_values(config)
    for key, default in _get_optional_defaults().items():
        if settings[key] == default:
            del settings[key]  # so the shards of one capture have equal settings, whichever version wrote them
    settings["map_sha256"] = hashlib.sha256(opendrive_xml.encode()).hexdigest() if opendrive_xml else None
    return settings


def validate_resume_config(
    output_path: Path, config: CaptureConfig, opendrive_xml: str | None, identity: ServerIdentity | None = None
) -> None:
    """Raise `CaptureError` if `output_path` holds pairs that `config` and `opendrive_xml` would not produce.

    While the servers' `identity` is None, the settings that depend on it are not compared.
    """
    defaults = _get_optional_defaults()
    requested = defaults | _get_requested_settings(config, opendrive_xml, identity)
    for path in list_stored_files(output_path)[:2]:  # the joined file and the first part; later parts equal the first
        with Recording(path) as recording:
            stored = recording.settings | {"simulator": recording.simulator, "version": recording.simulator_version}
        if "merged_from" in stored or stored["simulator"] == IMPORTED:
            raise CaptureError(
                f"{output_path} was merged or imported, so a capture cannot append to it: choose another --out"
            )
        for key, value in requested.items():
            stored_value = stored.get(key, defaults.get(key))
            if stored_value != value and not _is_change_allowed(key, stored_value, value, config):
                shown_path = output_path if path == output_path else get_parts_directory(output_path)
                raise CaptureError(
                    f"{shown_path} was captured with {key} {stored_value}, not {value}: choose another --out"
                )


def _convert_to_json_values(config: CaptureConfig) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(config))


def _get_optional_defaults() -> dict[str, Any]:
    """Return the default of each key that a recording's `settings` may lack."""
    defaults = _convert_to_json_values(CaptureConfig())
    keys = list(defaults)
    return {key: defaults[key] for key in keys[keys.index(LAST_REQUIRED_KEY) + 1 :]}


def _get_requested_settings(
    config: CaptureConfig, opendrive_xml: str | None, identity: ServerIdentity | None
) -> dict[str, Any]:
    if identity:
        settings = serialize_config(config.resolve_defaults(identity.simulator), opendrive_xml)
        return {"simulator": identity.simulator.value, "version": identity.version} | settings
    settings = serialize_config(config, opendrive_xml)
    return {key: value for key, value in settings.items() if value is not None or key not in SIMULATOR_DEPENDENT_KEYS}


def _is_change_allowed(key: str, stored_value: Any, requested_value: Any, config: CaptureConfig) -> bool:
    if key in TOLERANCE_KEYS:
        return requested_value >= (stored_value or 0)  # the stored pairs also meet a looser tolerance
    if config.shard and key == "passes" and not config.pairs:
        return False  # it determines the shard's part of the route
    if config.shard and key == "pairs":
        return bool(stored_value and requested_value)  # so does whether this is set, but not its value
    return key in ADJUSTABLE_KEYS
