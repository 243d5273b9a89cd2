"""The Prefect server that a project runs on, and its schedules."""
