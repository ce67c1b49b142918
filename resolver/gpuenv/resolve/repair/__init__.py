"""The Repair stage: examine what was solved, and solve again until every package can run."""
