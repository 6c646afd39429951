"""The one trainer. It knows tasks, and no system by name."""
