"""A YAML loader that rejects repeated keys, and reads integers as decimal numbers."""

import re
from collections.abc import Hashable
from typing import Any

import yaml
from yaml.constructor import ConstructorError


class StrictYamlLoader(yaml.SafeLoader):
    """`yaml.SafeLoader` without its silent misreads: a repeated key, `010` as octal, and `1:30` as sexagesimal."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Return the mapping of `node`, whose keys must be unique. `deep` is that of PyYAML."""
        line_by_key: dict[str, int] = {}
        for key_node, _ in node.value:
            key = str(key_node.value)
            line = key_node.start_mark.line + 1
            if key in line_by_key:
                raise ConstructorError(problem=f"the key `{key}` is repeated, on lines {line_by_key[key]} and {line}")
            line_by_key[key] = line
        return super().construct_mapping(node, deep)


def _construct_integer(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> int | str:
    if ":" in node.value:
        return str(node.value)
    if re.fullmatch(r"[-+]?[0-9]+", node.value):
        return int(node.value)
    return loader.construct_yaml_int(node)


def _construct_float(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> float | str:
    if ":" in node.value or node.value.endswith(".000"):  # The type of its field decides whether 20.000 is ambiguous.
        return str(node.value)
    return loader.construct_yaml_float(node)


StrictYamlLoader.add_constructor("tag:yaml.org,2002:int", _construct_integer)
StrictYamlLoader.add_constructor("tag:yaml.org,2002:float", _construct_float)
