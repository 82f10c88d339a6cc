"""Starting, finding and signalling other processes, and the file locks that processes share."""
