"""The morning report: a review of a forecast before it is published, and the page that shows it to a planner."""
