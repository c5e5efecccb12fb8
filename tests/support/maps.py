"""Builds small OpenDRIVE maps, and loads street graphs once per process."""

import json
from functools import cache

import numpy as np

from town_graphs.catalogue import town_opendrive
from town_graphs.generation.opendrive_writer import generate_opendrive
from town_graphs.generation.town_layout import StreetLayout, TownLayout
from town_graphs.lanes import read_opendrive
from town_graphs.routes import plan_routes
from town_graphs.streets import street_graph

# Three streets between two junctions.
SMALL_LAYOUT = TownLayout(
    lane_width_m=3.5,
    shoulder_width_m=0.3,
    sidewalk_width_m=2,
    junction_radius_m=9,
    corner_radius_m=9,
    junctions={0: (0, 0), 1: (36, 0)},
    streets=(
        StreetLayout((0, 1)),
        StreetLayout((0, 1), corners=((0, 22), (36, 22))),
        StreetLayout((0, 1), corners=((0, -22), (36, -22))),
    ),
)
SMALL_MAP_CONFIG = {"size": 32, "vehicles_per_km": 0, "walkers_per_km": 0, "weathers": ["ClearNoon"]}


def write_small_map(directory, **config):
    """Write `tiny.xodr` and `a.yaml`, a configuration without traffic that `config` overrides, into `directory`.

    Returns the `carla-capture` options that select both, relative to `directory`.
    """
    (directory / "tiny.xodr").write_text(generate_opendrive(SMALL_LAYOUT))
    (directory / "a.yaml").write_text(json.dumps(SMALL_MAP_CONFIG | config))
    return "--map", "tiny.xodr", "--config", "a.yaml"


def build_road_xml(road_id, length_m, lane_count=1, *, start=(0, 0, 0), curvature=0, height_m=0, successor_id=None):
    """Return a one-way `<road>`. `start` is x, y and the heading in radians, in OpenDRIVE's axes."""
    x, y, heading_rad = start
    link = f'<successor elementType="road" elementId="{successor_id}" contactPoint="start"/>' if successor_id else ""
    shape = f'<arc curvature="{curvature}"/>' if curvature else "<line/>"
    lanes = "".join(
        f'<lane id="-{number}" type="driving"><link><successor id="-{number}"/></link>'
        '<width sOffset="0" a="3.5" b="0" c="0" d="0"/></lane>'
        for number in range(1, lane_count + 1)
    )
    return f"""<road id="{road_id}" length="{length_m}" junction="-1"><link>{link}</link><planView>
        <geometry s="0" x="{x}" y="{y}" hdg="{heading_rad}" length="{length_m}">{shape}</geometry></planView>
        <elevationProfile><elevation s="0" a="{height_m}" b="0" c="0" d="0"/></elevationProfile>
        <lanes><laneSection s="0"><center><lane id="0" type="none"/></center><right>{lanes}</right></laneSection>
        </lanes></road>"""


def build_lane_xml(number, lane_type="driving", *, records=None, attributes=""):
    """Return a `<lane>` without links. `records` replaces its `<width>` of 3.5 m."""
    records = build_record_xml("width", 3.5) if records is None else records
    return f'<lane id="{number}" type="{lane_type}" {attributes}>{records}</lane>'


def build_record_xml(tag, a, b=0, *, start_m=0):
    """Return a `<width>` or `<border>` with the value `a` + `b` * ds, from `start_m` on."""
    return f'<{tag} sOffset="{start_m}" a="{a}" b="{b}" c="0" d="0"/>'


def build_custom_road_xml(road_id, *, left="", right="", start=(0, 0, 0), shape="<line/>", links="", attributes=""):
    """Return a `<road>` of 40 m outside a junction, with the `<lane>` elements `left` and `right`."""
    x, y, heading_rad = start
    return f"""<road id="{road_id}" length="40" junction="-1" {attributes}><link>{links}</link><planView>
        <geometry s="0" x="{x}" y="{y}" hdg="{heading_rad}" length="40">{shape}</geometry></planView>
        <lanes><laneSection s="0"><left>{left}</left><center><lane id="0" type="none"/></center><right>{right}</right>
        </laneSection></lanes></road>"""


def build_direct_junction_xml():
    """Return a motorway exit: road `main` leads to `ahead` and to the `offRamp` lane of `ramp`, at the junction `j`."""
    successor = '<successor elementType="junction" elementId="j"/>'
    predecessor = '<predecessor elementType="junction" elementId="j"/>'
    return build_opendrive_xml(
        build_custom_road_xml("main", right=build_lane_xml(-1), links=successor),
        build_custom_road_xml("ahead", right=build_lane_xml(-1), start=(40, 0, 0), links=predecessor),
        build_custom_road_xml(
            "ramp",
            right=build_lane_xml(-1, "offRamp"),
            start=(40, 0, 0),
            shape='<arc curvature="-0.02"/>',
            links=predecessor,
        ),
        """<junction id="j" type="direct">
        <connection id="a" incomingRoad="main" linkedRoad="ahead" contactPoint="start"><laneLink from="-1" to="-1"/>
        </connection>
        <connection id="b" incomingRoad="main" linkedRoad="ramp" contactPoint="start"><laneLink from="-1" to="-1"/>
        </connection></junction>""",
    )


def list_turn_names(town):
    """Return the legal turns of the `StreetGraph` `town`, as a set of pairs of street names."""
    return {(street.name, next_street.name) for street, next_street in town.turns.edges}


def build_opendrive_xml(*roads):
    """Return an OpenDRIVE document of the `<road>` elements `roads`."""
    return f"<OpenDRIVE><header/>{''.join(roads)}</OpenDRIVE>"


def build_town(*roads):
    """Return the `StreetGraph` of the `<road>` elements `roads`."""
    return street_graph(read_opendrive(build_opendrive_xml(*roads)))


@cache
def load_town(name):
    """Return the `StreetGraph` of the built-in town `name`."""
    return street_graph(read_opendrive(town_opendrive(name)))


def get_sample_map_path(samples_directory, name):
    """Return the path of the OpenDRIVE file `name` among the sample files."""
    return samples_directory / "opendrive" / f"{name}.xodr"


@cache
def plan_sample_map(samples_directory, name):
    """Return the `StreetGraph` and the routes of the OpenDRIVE file `name` among the sample files."""
    town = street_graph(read_opendrive(get_sample_map_path(samples_directory, name).read_text()))
    return town, plan_routes(town)


def find_lane_change_indices(route):
    """Return the index of the last point of `route` before each lane change."""
    return np.flatnonzero(route.is_changing_lane[1:] & ~route.is_changing_lane[:-1])


def count_covered_cells(grid, routes):
    """Return the number of different cells of `grid` that `routes` cover."""
    cell_indices = [grid.find_covered_cells(route.points, route.yaw_rad) for route in routes]
    return len(np.unique(np.concatenate(cell_indices)))
