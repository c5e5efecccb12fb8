"""Everything that talks to a server through CARLA's Python client. No other package imports `carla`."""
