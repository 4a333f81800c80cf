"""The built-in passes. A module here registers its pass by being imported."""
