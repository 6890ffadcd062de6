"""Which epoch comes next, when both the user and a trainer have a say."""

from dataclasses import dataclass


@dataclass
class EpochChoice:
    """The epoch of the next pass.

    A trainer counts its own passes, often from 0 again after a restart. So its numbers never
    override the user's choice: the first one after it changes nothing, and later ones count on.

    Attributes:
        epoch: The chosen epoch.
        offset: The epoch minus the trainer's number. `None` from the user's choice until the
            trainer next calls.
        trainers_number: The number that a trainer gave last, if one has.
    """

    epoch: int = 0
    offset: int | None = 0
    trainers_number: int | None = None

    def choose(self, epoch: int) -> None:
        """Take the user's choice."""
        self.epoch, self.offset = epoch, None

    def follow(self, number: int) -> None:
        """Take a trainer's number for the next pass."""
        if self.offset is None:
            self.offset = self.epoch - number
        self.epoch = max(number + self.offset, 0)
        self.trainers_number = number

    @property
    def is_the_trainers(self) -> bool:
        """Whether a trainer has called since the user last chose."""
        return self.trainers_number is not None and self.offset is not None
