"""The blueprints of the actors that can be spawned, under CARLA's names."""

from carla_capture.townsim.protocol import AttributeDefinition, AttributeType, define_attribute
from carla_capture.townsim.scene.vehicle_specs import HEAVY_TRUCK_IDS, VEHICLE_COLORS, VEHICLE_SPECS, VehicleSpec

PERSON_COUNT = 36
PERSON_ID_BY_BLUEPRINT = {f"walker.pedestrian.{number:04d}": number for number in range(1, PERSON_COUNT + 1)}


def build_actor_definitions(sensor_attributes: dict[str, list[AttributeDefinition]], *, has_heavy_trucks: bool) -> list:
    """Return the blueprint library in wire format: the walkers, the sensors in `sensor_attributes`, the vehicles.

    The vehicles include `HEAVY_TRUCK_IDS` only if `has_heavy_trucks`.
    """
    attributes_by_blueprint: dict[str, list[AttributeDefinition]] = {name: [] for name in PERSON_ID_BY_BLUEPRINT}
    attributes_by_blueprint |= sensor_attributes
    for name, spec in VEHICLE_SPECS.items():
        if has_heavy_trucks or name not in HEAVY_TRUCK_IDS:
            attributes_by_blueprint[name] = _define_vehicle_attributes(spec)

    role_attribute = define_attribute("role_name", AttributeType.STRING, "default")
    definitions = []
    for number, (blueprint_id, attributes) in enumerate(attributes_by_blueprint.items(), start=1):
        search_tags = blueprint_id.replace(".", ",")
        definitions.append([number, blueprint_id, search_tags, [role_attribute, *attributes]])
    return definitions


def parse_color(text: str) -> int:
    """Convert the attribute value `text`, which is `R,G,B`, to 0xRRGGBB."""
    return int.from_bytes(int(channel) for channel in text.split(","))


def _format_color(color: int) -> str:
    return ",".join(str(channel) for channel in color.to_bytes(3))


def _define_vehicle_attributes(spec: VehicleSpec) -> list[AttributeDefinition]:
    colors = [_format_color(color) for color in VEHICLE_COLORS]
    return [
        AttributeDefinition("color", AttributeType.COLOR, default=colors[0], recommended_values=colors),
        define_attribute("sticky_control", AttributeType.BOOL, "true"),
        define_attribute("base_type", AttributeType.STRING, spec.base_type.value, is_modifiable=False),
        define_attribute("number_of_wheels", AttributeType.INT, spec.wheel_count, is_modifiable=False),
    ]
