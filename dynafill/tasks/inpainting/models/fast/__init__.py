"""`fast`: the default model, which is small enough to train and run on a CPU."""
