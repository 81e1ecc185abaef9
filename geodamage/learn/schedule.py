"""How far training has come, by steps or by the clock, and the learning rate that follows."""

import math
from dataclasses import dataclass

WARM_UP = 0.05
# By default: so many epochs, and at least so many steps.
LENGTH, FINE_TUNING_LENGTH = (7, 1000), (7, 300)
MIN_PATIENCE = 10
MAX_VALIDATIONS = 10


@dataclass(frozen=True)
class Schedule:
    epoch_steps: int
    epochs: int | None
    given_steps: int | None
    seconds: float | None
    patience: int | None
    default: tuple[int, int]
    validation_steps: int  # the steps that take as many crops as a validation does

    @property
    def steps_between_validations(self) -> int:
        """Few labels make short epochs. Unless they are being counted, several run as one."""
        counted = self.epochs is not None or self.patience is not None
        spaced = 0 if self.steps == math.inf else int(self.steps // MAX_VALIDATIONS)
        return self.epoch_steps if counted else max(self.epoch_steps, self.validation_steps, spaced)

    @property
    def steps(self) -> float:
        if self.given_steps is not None:
            return self.given_steps
        if self.epochs is None and self.seconds is not None:
            return math.inf
        default = max(self.default[0], math.ceil(self.default[1] / self.epoch_steps))
        return (self.epochs or default) * self.epoch_steps

    def progress(self, step: int, seconds: float) -> float:
        """From 0 to 1, by whichever limit is nearer."""
        return min(
            1.0, max(step / self.steps, 0 if self.seconds is None else seconds / self.seconds)
        )

    def has_stalled(self, epochs_since_best: int, progress_since_best: float) -> bool:
        if self.patience is not None:
            return epochs_since_best >= self.patience
        # Scores wander while the rate is high, and most gains come as it falls.
        return epochs_since_best >= MIN_PATIENCE and progress_since_best >= 0.5


def rate_factor(progress: float) -> float:
    """A short rise, a plateau, and a straight fall over the second half."""
    return max(0.02, min(0.1 + progress / WARM_UP, 1.0, 2 * (1 - progress)))
