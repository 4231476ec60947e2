"""Self-contained HTML reports on models and studies."""

from tanoak.report.models import model_report
from tanoak.report.page import Report
from tanoak.report.studies import study_report

__all__ = ["Report", "model_report", "study_report"]
