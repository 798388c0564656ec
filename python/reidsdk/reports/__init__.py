"""Results for people to read: contact sheets, plots, pages and CSV."""
