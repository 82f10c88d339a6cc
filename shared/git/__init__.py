"""Running git safely, and reading the user's repositories."""
