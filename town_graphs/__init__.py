"""Street graphs: reading and generating OpenDRIVE maps, and planning the shortest drive that covers them.

Coordinates are CARLA's: x, y and z in meters, where y is OpenDRIVE's y negated.
"""


class TownError(Exception):
    """A town or map cannot be used. The message is one line, for the user."""
