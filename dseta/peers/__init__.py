"""The models that `backtest --compare` sets beside ours, under the same protocol."""

from dseta.peers.comparison import compare, require_lightgbm

__all__ = ["compare", "require_lightgbm"]
