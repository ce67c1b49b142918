"""Rules that find the cause from what a message names and says, without knowing its wording."""
