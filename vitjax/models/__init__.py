"""The systems: a folder for each area, and in it a folder for each system."""
