"""Self-contained pages. Importing this package imports Matplotlib."""

from graphopt.report.html.pages import cost_page, optimization_page, profile_page, rewrite_page

__all__ = ["cost_page", "optimization_page", "profile_page", "rewrite_page"]
