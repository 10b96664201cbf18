"""Pictures of attention and of test outcomes. None needs a display."""
