"""Plain values, which every other package may import. Nothing here decides or stores anything."""
