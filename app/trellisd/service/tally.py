"""Counts for the metrics, cheap enough to keep at every step."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Tally:
    """One thread may add to the counts while another takes them."""

    steps: int = 0
    commits: int = 0
    breaks: int = 0
    _taken: tuple[int, int, int] = field(default=(0, 0, 0), repr=False)

    def add(self, steps: int, commits: int, breaks: int) -> None:
        self.steps += steps
        self.commits += commits
        self.breaks += breaks

    def take(self) -> tuple[int, int, int]:
        """What was added since the last call."""
        before, now = self._taken, (self.steps, self.commits, self.breaks)
        self._taken = now
        return now[0] - before[0], now[1] - before[1], now[2] - before[2]
