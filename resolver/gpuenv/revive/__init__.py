"""From a cloned repository to code that starts."""
