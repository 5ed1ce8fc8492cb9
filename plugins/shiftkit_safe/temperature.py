import torch
from torch import Tensor

from shiftkit.parts import Episode, Predictor, Rows, Setup, Statistics, View
from shiftkit_safe import TemperedSpec
from shiftkit_safe.neighbours import look_alikes, split

# Look-alike images tend to be wrong together, so errors outnumber split pairs.
ERRORS_PER_SPLIT = 1.5
WIDEST_LOG_TEMPERATURE = 6.0
HALVINGS = 20


def doubt_of(logits: Tensor) -> Tensor:
    """The error rate that logits [N, K] claim: 1 − their mean confidence."""
    return 1 - logits.softmax(1).amax(1).mean()


def expected_error(
    doubt: Tensor, split_before: Tensor, split_now: Tensor, changed: Tensor
) -> Tensor:
    """The first model's doubt, reduced as the share of split pairs was.

    No more errors can have been mended than the share of predictions that `changed`.
    """
    reduced = doubt * split_now / split_before
    return reduced.maximum(ERRORS_PER_SPLIT * split_now).maximum(doubt - changed).minimum(doubt)


def temperature_for(logits: Tensor, doubt: Tensor) -> Tensor:
    """By bisection, since doubt grows with the temperature."""
    log, step = logits.new_zeros(()), WIDEST_LOG_TEMPERATURE
    for _ in range(HALVINGS):
        step /= 2
        log = log + step * (doubt - doubt_of(logits / log.exp())).sign()
    return log.exp()


class Tempered(Predictor[TemperedSpec]):
    """An episode's first fit notes how the model stands. Later ones set the temperature."""

    temperature: Tensor
    pairs: Tensor  # [P, 2]
    predicted: Tensor  # [N]
    first: Tensor  # the doubt, and the share of split pairs; empty until it is fitted

    def __init__(self, spec: TemperedSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.register_buffer("temperature", torch.tensor(1.0))
        self.register_buffer("pairs", torch.empty(0, 2, dtype=torch.long))
        self.register_buffer("predicted", torch.empty(0, dtype=torch.long))
        self.register_buffer("first", torch.empty(0))

    def begin_episode(self, episode: Episode) -> None:
        self.first = self.first.new_empty(0)

    def fit(self, rows: Rows) -> Statistics:
        if len(self.first):
            changed = (rows.logits.argmax(1) != self.predicted).float().mean()
            error = expected_error(self.first[0], self.first[1], self._split_share(rows), changed)
            self.temperature = temperature_for(rows.logits, error)
        else:
            self.pairs, self.predicted = look_alikes(rows), rows.logits.argmax(1)
            doubt = doubt_of(rows.logits / self.temperature)
            self.first = torch.stack([doubt, self._split_share(rows)])
        return {"temperature": self.temperature.item()}

    def forward(self, view: View) -> Tensor:
        return (view.logits / self.temperature).softmax(1)

    def _split_share(self, rows: Rows) -> Tensor:
        return (split(rows, self.pairs).sum() + 1) / (len(self.pairs) + 2)  # Laplace's: never 0
