"""The dimensions of the vehicles, by CARLA blueprint id. A new vehicle needs only an entry in `VEHICLE_SPECS`."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from dynafill.recording.labels import Tag

MIN_OVERSIZED_LENGTH_M = 7.0  # On CARLA, such a vehicle can get stuck when it turns in a junction.
# The blueprint library has these only with the fault `oversize`.
HEAVY_TRUCK_IDS = ("vehicle.carlamotors.firetruck", "vehicle.carlamotors.european_hgv")

VEHICLE_COLORS = (
    0xE8E8E6,  # white
    0xB4B8BC,  # silver
    0x70757A,  # gray
    0x18191C,  # black
    0xA61C1C,  # red
    0x1D3C78,  # dark blue
    0x5B8DB8,  # light blue
    0x24503A,  # green
    0xE0B422,  # yellow
    0xC8621E,  # orange
    0x5A1F2B,  # maroon
    0xC7B99B,  # beige
    0x2F8F8A,  # teal
    0x3A3D42,  # charcoal
)


class VehicleType(StrEnum):
    """The values of a CARLA blueprint's `base_type` attribute."""

    CAR = auto()
    VAN = auto()
    TRUCK = auto()
    BUS = auto()
    BICYCLE = auto()
    MOTORCYCLE = auto()


VEHICLE_TAGS = {
    VehicleType.CAR: Tag.CAR,
    VehicleType.VAN: Tag.TRUCK,
    VehicleType.TRUCK: Tag.TRUCK,
    VehicleType.BUS: Tag.BUS,
    VehicleType.BICYCLE: Tag.BICYCLE,
    VehicleType.MOTORCYCLE: Tag.MOTORCYCLE,
}


class CargoBody(Enum):
    """The structure behind a cabin."""

    NONE = auto()
    PANEL_VAN = auto()
    BOX = auto()


class Cabin(NamedTuple):
    """The side profile of the windows. Positions along the vehicle run from -1 at the rear to 1 at the front."""

    beltline_m: float  # The height of the windows' lower edge.
    rear_window_bottom: float
    rear_window_top: float
    windshield_top: float
    windshield_bottom: float


class VehicleSpec(NamedTuple):
    """The parameters from which `vehicles.get_vehicle_mesh` builds a model. A two-wheeler has no `cabin`."""

    base_type: VehicleType
    length_m: float
    width_m: float
    height_m: float
    cabin: Cabin | None = None
    cargo_body: CargoBody = CargoBody.NONE

    @property
    def tag(self) -> Tag:
        """The semantic tag."""
        return VEHICLE_TAGS[self.base_type]

    @property
    def wheel_count(self) -> int:
        """The number of wheels."""
        return 2 if self.cabin is None else 4


VEHICLE_SPECS = {
    "vehicle.tesla.model3": VehicleSpec(VehicleType.CAR, 4.7, 1.85, 1.44, Cabin(0.92, -0.82, -0.4, 0.12, 0.5)),
    "vehicle.audi.a2": VehicleSpec(VehicleType.CAR, 3.8, 1.7, 1.55, Cabin(0.95, -0.97, -0.72, 0.15, 0.58)),
    "vehicle.audi.tt": VehicleSpec(VehicleType.CAR, 4.2, 1.85, 1.33, Cabin(0.88, -0.8, -0.3, 0.02, 0.36)),
    "vehicle.lincoln.mkz_2020": VehicleSpec(VehicleType.CAR, 4.9, 1.88, 1.48, Cabin(0.96, -0.66, -0.4, 0.12, 0.42)),
    "vehicle.mini.cooper_s": VehicleSpec(VehicleType.CAR, 3.75, 1.72, 1.43, Cabin(0.9, -0.93, -0.82, 0.25, 0.45)),
    "vehicle.nissan.patrol": VehicleSpec(VehicleType.CAR, 4.7, 1.95, 1.87, Cabin(1.15, -0.98, -0.9, 0.2, 0.42)),
    "vehicle.seat.leon": VehicleSpec(VehicleType.CAR, 4.4, 1.8, 1.47, Cabin(0.93, -0.97, -0.75, 0.12, 0.48)),
    "vehicle.tesla.cybertruck": VehicleSpec(VehicleType.TRUCK, 5.5, 2.0, 1.85, Cabin(1.15, -0.25, -0.2, 0.25, 0.5)),
    "vehicle.volkswagen.t2": VehicleSpec(VehicleType.VAN, 4.5, 1.85, 2.0, Cabin(1.2, -0.98, -0.93, 0.78, 0.93)),
    "vehicle.mercedes.sprinter": VehicleSpec(
        VehicleType.VAN, 5.8, 2.0, 2.5, Cabin(1.3, 0.2, 0.21, 0.45, 0.75), CargoBody.PANEL_VAN
    ),
    "vehicle.carlamotors.carlacola": VehicleSpec(
        VehicleType.TRUCK, 6.0, 2.25, 3.0, Cabin(1.4, 0.42, 0.43, 0.84, 0.95), CargoBody.BOX
    ),
    "vehicle.mitsubishi.fusorosa": VehicleSpec(VehicleType.BUS, 7.0, 2.2, 2.7, Cabin(1.4, -0.99, -0.97, 0.88, 0.97)),
    "vehicle.carlamotors.firetruck": VehicleSpec(
        VehicleType.TRUCK, 8.5, 2.5, 3.4, Cabin(1.6, 0.5, 0.51, 0.9, 0.97), CargoBody.BOX
    ),
    "vehicle.carlamotors.european_hgv": VehicleSpec(
        VehicleType.TRUCK, 7.9, 2.5, 3.4, Cabin(1.7, 0.5, 0.51, 0.93, 0.97), CargoBody.BOX
    ),
    "vehicle.bh.crossbike": VehicleSpec(VehicleType.BICYCLE, 1.7, 0.6, 1.75),
    "vehicle.gazelle.omafiets": VehicleSpec(VehicleType.BICYCLE, 1.85, 0.6, 1.85),
    "vehicle.vespa.zx125": VehicleSpec(VehicleType.MOTORCYCLE, 1.85, 0.7, 1.7),
}
