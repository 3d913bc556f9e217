"""One module for each peer, named after its package, with `run(job) -> rows or None`."""
