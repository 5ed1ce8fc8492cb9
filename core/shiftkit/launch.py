"""Where this process stands among those that `torchrun` started."""

import os


def place_in_launch() -> tuple[int, int]:
    """Its rank, and how many there are. Rank 0 writes the run folder and speaks."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def leads() -> bool:
    return place_in_launch()[0] == 0
