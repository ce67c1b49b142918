"""What a lock holds, why each package is there, and which have newer releases."""
