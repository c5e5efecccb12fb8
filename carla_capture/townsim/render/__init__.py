"""A rasterizer and a deferred shader in NVIDIA Warp, which runs the same kernels on the CPU and on a GPU.

`renderer.Renderer` is the entry point. In kernels, `int(0)` declares a variable that a dynamic loop may modify.
"""
