"""The algorithms behind `tours` and `routes`: street order, lane choice, and autopilot waypoints."""
