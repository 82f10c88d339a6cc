"""The model APIs that the proxy can read. Each says which requests may pass, and finds the usage in a reply."""
