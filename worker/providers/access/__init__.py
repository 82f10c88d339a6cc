"""Finding out how each agent CLI reaches its model for this user: its endpoint, and its key or login. This blocks.

Only `config.toml` and the user's own settings are read. No endpoint, variable or key helper comes from a repository.
"""
