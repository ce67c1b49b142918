"""From a request and targets to a lock or a refusal: choose, then solve."""
