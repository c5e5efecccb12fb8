"""The parts that extend any backbone. `part_registry.PARTS` lists them by the names that the `parts` setting takes."""
