"""Checking the data before it can reach a forecast."""

from deepglo.tasks.validation.report import CHECKS, Problem, ValidationReport
from deepglo.tasks.validation.verdict import validate

__all__ = ["CHECKS", "Problem", "ValidationReport", "validate"]
