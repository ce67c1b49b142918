"""conda channels, and the two solvers for them."""
