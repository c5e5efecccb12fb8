"""Simulated depth sensors, which derive sparse depth from dense depth, and the paper's sensor noise."""
