"""Dataset layouts: one file each, to list, read and write it."""
