"""One module for each peer, named after its package, with `run(job) -> rows or None`.

Its `prepare(job)`, if it has one, runs first and is not timed.
"""
