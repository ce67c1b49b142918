"""Compiled add-ons: packages that hold GPU code of their own and are tied to one torch build."""
