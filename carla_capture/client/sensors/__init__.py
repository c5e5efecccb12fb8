"""The sensors on the ego vehicle. To record another camera, add a module here and list it in `rig.SENSORS`."""
