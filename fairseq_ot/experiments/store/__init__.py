"""What a run folder holds: a `Study`, its `Model`s, and their records, logs and weights."""
