"""Changes to the store as a whole, which no transaction inside it could make."""
