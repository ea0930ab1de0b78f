"""The types that every stage shares. Nothing here reads or writes a file, a device or the network."""
