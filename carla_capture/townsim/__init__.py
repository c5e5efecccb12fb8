"""townsim: a small driving simulator that implements the wire protocol of CARLA 0.9.16.

Each part imports only those below it:

    server      sockets, RPC methods, and the tick
    sensors     what each type of sensor measures
    faults      failures that can be injected, to test how a capture handles them
    simulation  actors, physics, and the loaded town
    render      the rasterizer
    scene       meshes and textures
    protocol    CARLA's message layouts
"""
