"""Each kind of call, as a handler for the pipeline."""
