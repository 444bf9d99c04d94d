"""The outputs of a backtest: predictions, metrics, a page and a summary for the terminal."""
