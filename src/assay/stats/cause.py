"""Did removing some training rows undo a regression?"""

from typing import Literal

from assay.stats.paired import PairedTest


class CauseTest:
    """Compares three models on the same items, and may be read after each.

    They are the baseline, a model retrained without the suspects, and a control retrained without
    as many other rows. The cause is confirmed when the control is shown to be worse than the
    baseline, and the retrained model is shown to be better than halfway between the two. Both
    must be shown, so each may be tested at the full `alpha`.
    """

    def __init__(self, alpha: float, width: float, horizon: int, *, lower_is_better: bool) -> None:
        self.regression, self.recovery = (
            PairedTest(0, alpha, range=(0, width), horizon=horizon, lower_is_better=lower_is_better)
            for _ in range(2)
        )

    def update(self, regression: tuple[float, float], recovery: tuple[float, float]) -> None:
        """Least and most of: control minus baseline; retrained minus the mean of those two."""
        self.regression.update_change(*regression)
        self.recovery.update_change(*recovery)

    @property
    def verdict(self) -> Literal["confirmed", "not these rows", "undecided"]:
        if self.recovery.verdict == "fail":
            return "not these rows"
        shown = self.recovery.verdict == "pass" and self.regression.verdict == "fail"
        return "confirmed" if shown else "undecided"
