"""Times models against each other, in one arena."""
