"""The cases, inputs and workloads of bench.py.

A workload runs in a process of its own, whose memory is measured, and often its start-up too. So the modules that
workload.py imports load their libraries, other than NumPy, inside the functions that use them.
"""
