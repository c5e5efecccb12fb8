"""Loading a typed configuration."""

import msgspec
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.common.yaml_config import load_yaml_config


class ExampleConfig(msgspec.Struct, forbid_unknown_fields=True):
    seed: int = 0
    size: int = 256
    rate: float = 0.1
    limit: int | None = 1
    head: str = "cspn"
    names: tuple[str, ...] = ()
    crops: tuple[tuple[int, int], ...] | None = ()


def test_options_override_the_file_unless_they_are_none(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text("seed: 1\nsize: 64\nrate: 1e-3")
    assert load_yaml_config(ExampleConfig, path, {"seed": 2, "size": None}) == ExampleConfig(2, 64, 0.001)


def test_integer_with_a_thousands_point_is_rejected(tmp_path):
    (tmp_path / "a.yaml").write_text("size: 20.000")
    with pytest.raises(DynaFillError, match="ambiguous"):
        load_yaml_config(ExampleConfig, tmp_path / "a.yaml", {})


def test_empty_file_gives_the_defaults(tmp_path):
    (tmp_path / "a.yaml").touch()
    assert load_yaml_config(ExampleConfig, tmp_path / "a.yaml", {}) == ExampleConfig()


@pytest.mark.parametrize(
    ("contents", "expected_values"),
    [
        ("limit: none", {"limit": None}),
        ("crops: None", {"crops": None}),
        ("head: None", {"head": "none"}),
        ("names: ClearNoon", {"names": ("ClearNoon",)}),
        ("crops: [96, 256]", {"crops": ((96, 256),)}),
        ("rate: 20.000", {"rate": 20.0}),
        ("seed: 010", {"seed": 10}),
    ],
)
def test_value_is_read_as_the_docs_spell_it(tmp_path, contents, expected_values):
    (tmp_path / "a.yaml").write_text(contents)
    assert load_yaml_config(ExampleConfig, tmp_path / "a.yaml", {}) == ExampleConfig(**expected_values)


@pytest.mark.parametrize(
    ("contents", "expected_message"),
    [
        pytest.param(b"sede: 1", "unknown field `sede`", id="misspelled key"),
        pytest.param(b"size: large", r"\$\.size", id="wrong type"),
        pytest.param(b"seed: 1\nsize: 2\nseed: 3", "`seed` is repeated, on lines 1 and 3", id="repeated key"),
        pytest.param(b"rate: 1:30", r"\$\.rate", id="sexagesimal"),
        pytest.param(b"seed: none", r"\$\.seed", id="required value"),
        pytest.param(b"- 1", "got `array`", id="list"),
        pytest.param(b"# caf\xe9", "not UTF-8", id="Latin-1"),
        pytest.param(b"#" * 1_000_001, "over 1 MB", id="too large"),
    ],
)
def test_invalid_file_is_rejected_by_name(tmp_path, contents, expected_message):
    (tmp_path / "a.yaml").write_bytes(contents)
    with pytest.raises(DynaFillError, match=rf"a\.yaml.*{expected_message}"):
        load_yaml_config(ExampleConfig, tmp_path / "a.yaml", {})
