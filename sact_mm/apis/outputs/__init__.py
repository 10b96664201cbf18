"""The documented names that score answers."""
