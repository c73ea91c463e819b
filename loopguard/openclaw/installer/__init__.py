"""Installing the plugin, removing it, and asking how it is."""
