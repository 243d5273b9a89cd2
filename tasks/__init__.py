"""The pipeline's steps, as plain functions over a project folder."""
