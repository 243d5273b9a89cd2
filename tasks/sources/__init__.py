"""Reading files and databases into rows."""
