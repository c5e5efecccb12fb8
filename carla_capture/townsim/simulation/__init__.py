"""The state of an episode: the town, its actors, and their physics."""
