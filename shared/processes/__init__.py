"""Starting, finding, signalling and locking against other processes."""
