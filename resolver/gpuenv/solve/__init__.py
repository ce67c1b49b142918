"""From a request and targets to a lock, or to a refusal."""
