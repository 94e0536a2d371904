"""From runs to figures, and from those to a table, JSON, CSV and a page."""
