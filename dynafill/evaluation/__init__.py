"""What the evaluations of all tasks share: the choice of frames, the provenance of runs, and the report writer."""
