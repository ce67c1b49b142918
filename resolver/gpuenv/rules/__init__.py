"""Pure rules: whether GPU code runs on a target, how builds rank, and which compilers go together."""
