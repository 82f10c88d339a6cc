"""Everything that happens with no caller waiting."""
