"""The install commands of a README, and of other pages of documentation."""
