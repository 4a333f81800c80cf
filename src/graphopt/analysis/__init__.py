"""Read-only questions about a program: shapes, constants, side effects, calls and variables."""
