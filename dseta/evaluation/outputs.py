"""What a backtest leaves in its folder."""

from pathlib import Path

import msgspec

from dseta.evaluation.backtest import Backtest
from dseta.report.files import write_predictions, write_report
from dseta.report.terminal import print_summary


def write_outputs(backtest: Backtest, out: Path) -> None:
    write_predictions(backtest.result.trips, out / "predictions.csv")
    (out / "rejected.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(backtest.rejects))
    (out / "model.safetensors").write_bytes(backtest.last.checkpoint_payload())
    print_summary(write_report(backtest.result, out))
    print(f"Report: {out / 'report.html'}")
