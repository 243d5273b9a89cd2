"""What reports are made of: pages, charts and Markdown, in which users' text stays text."""
