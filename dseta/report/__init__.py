"""The outputs of a backtest: predictions, metrics, a page and a summary for the terminal."""

from dseta.report.files import write_predictions, write_report
from dseta.report.result import Result
from dseta.report.terminal import print_summary

__all__ = ["Result", "print_summary", "write_predictions", "write_report"]
