"""Prefect flows, which order the pipeline's steps."""
