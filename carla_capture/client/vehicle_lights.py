"""Switches the lights of the vehicles at night."""

import carla

from carla_capture.client.weather_presets import is_night

# Only the ego has beams, because it exists in both worlds. Those of the traffic would light up much of the scene
# outside the mask in one world only.
TRAFFIC_LAMPS = carla.VehicleLightState.Position
EGO_LAMPS = carla.VehicleLightState(carla.VehicleLightState.Position | carla.VehicleLightState.LowBeam)


class VehicleLightSwitch:
    """Keeps track of the lights of the vehicles in `world`, of which `ego` is one."""

    def __init__(self, world: carla.World, ego: carla.Actor) -> None:
        self._world = world
        self._ego_id = ego.id
        self._lit_ids: set[int] = set()

    def create_commands(self, weather: str) -> list[carla.command.SetVehicleLightState]:
        """Return the commands for the vehicles whose lights do not suit `weather` yet. The caller must apply them."""
        if not is_night(weather) and not self._lit_ids:
            return []
        vehicle_ids = {vehicle.id for vehicle in self._world.get_actors().filter("vehicle.*")}
        lit_ids = vehicle_ids if is_night(weather) else set()
        changed_ids = (lit_ids ^ self._lit_ids) & vehicle_ids
        self._lit_ids = lit_ids
        return [carla.command.SetVehicleLightState(actor_id, self._get_state(actor_id)) for actor_id in changed_ids]

    def _get_state(self, actor_id: int) -> carla.VehicleLightState:
        if actor_id not in self._lit_ids:
            return carla.VehicleLightState.NONE
        return EGO_LAMPS if actor_id == self._ego_id else TRAFFIC_LAMPS
