"""The look that the charts and the map share, and how they get into the page."""

from base64 import b64encode
from contextlib import AbstractContextManager
from io import BytesIO
from typing import Literal

import matplotlib
from matplotlib.figure import Figure

INK, MUTED, GRID, ALARM = "#1c2430", "#667085", "#e7eaef", "#c8372d"
OURS = "#1457d9"
COLOURS = {"link_sum": "#98a2b3", "frozen": "#e08a1e", "river": "#a56cc1", "lightgbm": "#16967a", "baseline": "#d6527c"}


def style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(
        {
            "figure.constrained_layout.use": True,
            "font.size": 9,
            "text.color": INK,
            "axes.titlesize": 9.5,
            "axes.titlelocation": "left",
            "axes.labelcolor": MUTED,
            "axes.edgecolor": GRID,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.spines.left": False,
            "axes.grid": True,
            "axes.grid.axis": "y",
            "axes.axisbelow": True,
            "grid.color": GRID,
            "xtick.color": MUTED,
            "ytick.color": MUTED,
            "ytick.left": False,
            "lines.linewidth": 1.3,
            "legend.frameon": False,
            "svg.hashsalt": "dseta",  # the same result gives the same bytes
        }
    )


def data_url(figure: Figure, kind: Literal["svg", "png"] = "svg") -> str:
    image = BytesIO()
    figure.savefig(image, format=kind, dpi=150, metadata={"Date": None})
    return f"data:image/{'svg+xml' if kind == 'svg' else kind};base64,{b64encode(image.getvalue()).decode()}"
