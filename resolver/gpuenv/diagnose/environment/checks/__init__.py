"""One module for each kind of fault that doctor looks for."""
