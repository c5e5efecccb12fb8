"""Town layouts: generating them at random, extracting them from maps, and writing them as OpenDRIVE."""
