"""Reading package indexes, and downloading from them."""
