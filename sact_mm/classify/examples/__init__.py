"""The examples that a user gives, and their groups."""
