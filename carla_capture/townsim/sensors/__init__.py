"""The simulated sensors. To add one, subclass `base.SimulatedSensor` and list it in `registry.SENSORS`."""
