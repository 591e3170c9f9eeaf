"""The built-in plugins, and the registry of all plugins."""
