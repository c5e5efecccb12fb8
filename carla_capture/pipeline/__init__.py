"""Runs a capture: preflight, drives, retries, storage and progress, on one machine or on a Ray cluster."""
