"""Where packages come from: channels, indexes, mirrors and credentials."""
