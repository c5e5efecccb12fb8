"""The commands about maps: `plan` and `measure`."""

from pathlib import Path

import click

from carla_capture.cli.options import (
    INPUT_FILE,
    OUTPUT_FILE,
    map_option,
    read_map_file,
    read_map_text,
    requires_carla_client,
    town_option,
    validate_plot_path,
)

DEFAULT_TOWN = "Town01"


@click.command("plan")
@town_option
@map_option
@click.option("--json", "json_path", type=OUTPUT_FILE, help="Write the routes here. Only a plan is replaced.")
@click.option("--plot", "plot_path", type=OUTPUT_FILE, help="Plot the routes here, as PNG. Only a plot is replaced.")
@requires_carla_client
def plan_command(town: str | None, map_path: Path | None, json_path: Path | None, plot_path: Path | None) -> None:
    """Plans the shortest drive along every street, in each direction."""
    from carla_capture.planning.plan_report import create_plan_report
    from dynafill.common.formatting import format_coverage
    from town_graphs.catalogue import town_opendrive
    from town_graphs.lanes import read_opendrive
    from town_graphs.streets import street_graph

    if town and map_path:
        raise click.UsageError("--town has no effect with --map")
    _validate_json_path(json_path)
    validate_plot_path(plot_path)
    if map_path:
        name = map_path.name
        xodr = read_map_file(map_path)
    else:
        name = town or DEFAULT_TOWN
        xodr = town_opendrive(name)
    graph = street_graph(read_opendrive(xodr, name, normalize=False, driving_only=True))
    report = create_plan_report(graph)

    summary = (
        f"{name}: {report.length_m:.0f} m in {len(report.routes)} route(s) "
        f"cover {format_coverage(report.covered_fraction)} of {len(graph.streets)} streets"
    )
    click.echo("\n".join([summary, f"Lower bound: {report.lower_bound_m:.0f} m", *report.unreachable.lines()]))
    if json_path:
        json_path.write_text(report.to_json())
    if plot_path:
        from carla_capture.recording_tools.visualization import plot_plan

        plot_plan(graph.road_map, report.routes, summary, plot_path)


def _validate_json_path(json_path: Path | None) -> None:
    """Raise if `json_path` is a file with contents other than an earlier plan."""
    from carla_capture.planning.plan_report import is_plan_file
    from dynafill.common.files import validate_output_path

    # A device or a pipe, such as /dev/stdout, has the size 0.
    if json_path and json_path.exists() and json_path.stat().st_size and not is_plan_file(json_path):
        validate_output_path(json_path, remedy="choose another --json")


@click.command("measure")
@click.argument("map_path", metavar="MAP", type=INPUT_FILE)
@requires_carla_client
def measure_command(map_path: Path) -> None:
    """Prints the layout of a simple OpenDRIVE map, in the YAML format of the shipped towns."""
    from town_graphs.generation.layout_extraction import extract_town_layout
    from town_graphs.lanes import read_opendrive
    from town_graphs.streets import street_graph

    layout = extract_town_layout(street_graph(read_opendrive(read_map_text(map_path), str(map_path))))
    click.echo(f"# From `carla-capture measure {map_path.name}`. Points are x, y in metres, in CARLA's axes.")
    click.echo(layout.to_yaml(), nl=False)
