"""The user's logins to the agent CLIs: where each is stored, and lending one to a confined run."""
