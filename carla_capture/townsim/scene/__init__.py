"""Procedural geometry of a town, its vehicles and its pedestrians, as textured triangles.

`builder.build_scene` is the entry point. A seed determines the scene through the order of the random draws, so adding,
removing or reordering a draw changes every town, and resumed recordings no longer match their scenery.
"""
