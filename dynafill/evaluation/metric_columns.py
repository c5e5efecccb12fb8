"""The title and number format of a metric, which the reports and the commands' tables share."""

from typing import NamedTuple


class MetricColumn(NamedTuple):
    """A metric's column in a table of methods."""

    key: str  # in metrics.json
    title: str  # without the unit
    digits: int  # after the decimal point
    unit: str = ""
    higher_is_better: bool = False
    is_ranked: bool = True  # whether a report highlights the best value

    @property
    def heading(self) -> str:
        """The title with the unit, such as "RMSE (mm)", for a table whose cells have no unit."""
        return f"{self.title} ({self.unit})" if self.unit else self.title

    def format_value(self, value: float) -> str:
        """Return `value` with its unit, such as "21.50 dB" or "12.5%"."""
        separator = "" if self.unit in ("", "%") else " "
        return f"{value:.{self.digits}f}{separator}{self.unit}"
