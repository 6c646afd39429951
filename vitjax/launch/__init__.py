"""Starting runs on other machines, and planning them first."""
