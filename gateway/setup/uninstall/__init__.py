"""Taking Solar off a machine, without losing any work."""
