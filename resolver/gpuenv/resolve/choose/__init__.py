"""The Choose stage: which releases of the named packages to have, and so which frameworks and Pythons to try."""
