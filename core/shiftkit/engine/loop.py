"""The one training loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from shiftkit.data.pool import Pool
from shiftkit.engine.draws import PoolDraw, Pools, SamplerDraw
from shiftkit.engine.fits import Fits
from shiftkit.engine.model import Model
from shiftkit.engine.optimizer import Optimizer
from shiftkit.engine.replay import LEAST_STEPS, Replay, Report
from shiftkit.engine.rows import Rows
from shiftkit.engine.shortcuts import Shortcuts
from shiftkit.engine.step import Step
from shiftkit.engine.trial import Trial
from shiftkit.errors import ShiftkitError
from shiftkit.evaluation.scores import score
from shiftkit.parts import Episode
from shiftkit.progress import Progress
from shiftkit.recipe import wiring
from shiftkit.recipe.schedule import Clock, evenly_spaced
from shiftkit.recipe.schema import Recipe
from shiftkit.runs.tensors import Snapshot
from shiftkit.seeds import random_state, reseed, set_random_state

MOST_STEPS_PER_LOG_LINE = 100


class StageRun:
    """One stage of one model in one episode."""

    def __init__(
        self,
        recipe: Recipe,
        name: str,
        episode: Episode,
        model: Model,
        sets: Mapping[str, Pool],
        validation: Pool | None,
        member: int,
        log: Callable[..., None],
    ) -> None:
        self.recipe, self.name, self.episode, self.model = recipe, name, episode, model
        self.sets, self.validation, self.log = sets, validation, log
        self.stage = recipe.stages[name]
        self.place = (recipe.seed, member, episode.number, name)
        self.streams = wiring.stage_streams(recipe, self.stage)
        self.rates = wiring.learning_rates(recipe, name)
        self.pools = Pools(sets, model)
        self.fits = Fits(recipe, name, episode, self.pools, self.place, log)
        self.trial = Trial(self.fits, name)
        # Unweighted loss terms and the parts' notes since the last log line, left on the device.
        self.series = {key: defaultdict[str, list[Tensor]](list) for key in ("terms", "notes")}
        self.report: Report = {}
        self.weights = torch.zeros(len(self.stage.losses), device=model.device)
        self.done = self.steps = self.steps_per_epoch = 0
        self.best_accuracy, self.best_state = 0.0, dict[str, Tensor]()
        self.resumed: Snapshot | None = None
        self.after_step: Callable[[], None] = lambda: None

    def run(self, progress: Progress) -> None:
        if not self.resumed:
            if not self.trial.begin(progress):
                return
            self.fits.run("start")
        if self.stage.losses:
            draws = self._open_draws()
            self.shortcuts = Shortcuts(self.stage, self.model, draws, self.place)
            with self.shortcuts.taken(self.streams):
                self._train(draws, progress)
        if self.stage.renormalise:
            self.fits.renormalise(self.stage.renormalise)
        self.fits.run("end")
        self.trial.end(progress)

    def _train(self, draws: Mapping[str, PoolDraw | SamplerDraw], progress: Progress) -> None:
        stage, model = self.stage, self.model
        self.optimizer = optimizer = Optimizer(model, self.rates, stage)
        if self.resumed:
            self._resume(self.resumed)
        else:
            self.steps_per_epoch, self.steps = self._length(draws)
        steps_per_epoch, steps = self.steps_per_epoch, self.steps
        epochs = math.ceil(steps / max(steps_per_epoch, 1))
        parts = wiring.stage_parts(self.recipe, self.name)
        observers = [name for name in parts if model.parts[name].defines("observe")]
        changing = [*self.rates, *observers, *wiring.memories_called(self.recipe, parts)]
        checks = evenly_spaced(stage.keep_best, steps)
        refitted = any(fit.when == "epoch" for fit in stage.fit.values())
        self.replay = replay = Replay(model.device, model.parts.values(), self._worth_replaying())

        with progress.task(self.name, steps - self.done) as advance:
            for done in range(self.done, steps):
                clock = Clock(done + 1, steps, done // steps_per_epoch + 1, epochs)
                if done % steps_per_epoch == 0:
                    with replay.interlude() if refitted else nullcontext():
                        self.fits.run("epoch", clock.epoch, recall=self.shortcuts.recall)
                    reseed(*self.place, clock.epoch)
                    self._set_training()

                rates = optimizer.scale_rates(stage.schedule.factor(clock))
                self._weigh_losses(clock)
                layout = [draw.choose(done) for draw in draws.values()]
                report = replay(partial(self._step, clock, draws, observers), tuple(layout))
                self.pools.changed(changing)
                for (group, name), value in report.items():
                    self.series[group][name].append(value)

                ends_epoch = clock.step % steps_per_epoch == 0 or clock.step == steps
                if ends_epoch or (done % steps_per_epoch + 1) % MOST_STEPS_PER_LOG_LINE == 0:
                    self._log_terms(clock, rates)
                if clock.step in checks and self.validation:
                    with replay.interlude():
                        accuracy = self._validate(self.validation, clock)
                    if accuracy >= self.best_accuracy:
                        self.best_accuracy, self.best_state = accuracy, model.state(self.rates)
                self.done = clock.step
                advance(1)
                self.after_step()
        if replay.wanted:
            self.log("replay", steps=replay.replayed, of=steps, refusal=replay.refusal)
        if self.best_state:
            model.load(self.best_state, self.rates)
        if not all(parameter.isfinite().all() for parameter in optimizer.parameters):
            raise self._diverged("its last update left weights that are not finite")

    def save(self, snapshot: Snapshot) -> None:
        """Between two steps, all that the rest depend on but the model."""
        snapshot.facts["steps"] = [self.done, self.steps, self.steps_per_epoch]
        snapshot.facts["best_accuracy"] = self.best_accuracy
        snapshot.put("best", self.best_state)
        snapshot.put("trial", self.trial.state)
        snapshot.put("optimizer", self.optimizer.state())
        self.shortcuts.save(snapshot)
        snapshot.put("random", random_state(self.model.device))
        for group, series in self.series.items():
            snapshot.put(group, {name: torch.stack(values) for name, values in series.items()})

    def _resume(self, snapshot: Snapshot) -> None:
        self.done, self.steps, self.steps_per_epoch = snapshot.facts["steps"]
        self.best_accuracy = snapshot.facts["best_accuracy"]
        self.best_state = snapshot.group("best")
        self.trial.state = snapshot.group("trial")
        self.optimizer.load(snapshot.group("optimizer"))
        self.shortcuts.resume(snapshot)
        for group, series in self.series.items():
            for name, values in snapshot.group(group).items():
                series[name] = list(values.to(self.model.device))
        self._set_training()
        set_random_state(snapshot.group("random"), self.model.device)

    def _set_training(self) -> None:
        self.model.set_training(self.rates, self.stage.normalisers_only)
        for layer in self.model.batch_norms if self.stage.freeze_statistics else ():
            layer.eval()

    def _worth_replaying(self) -> bool:
        on_gpu = self.model.device.type == "cuda" and self.model.ranks.count == 1
        return on_gpu and self.recipe.cuda_graphs and self.steps - self.done >= LEAST_STEPS

    def _weigh_losses(self, clock: Clock) -> None:
        losses = self.stage.losses.values()
        weights = [loss.weight * loss.schedule.factor(clock) for loss in losses]
        self.weights.copy_(torch.tensor(weights), non_blocking=True)

    def _step(
        self, clock: Clock, draws: Mapping[str, PoolDraw | SamplerDraw], observers: list[str]
    ) -> Report:
        """All of a step that runs on the device."""
        self.report = {}
        step = Step(self.model, self.streams, draws, clock, self.stage.one_pass)
        self._update(step, self.optimizer)
        with torch.no_grad():
            self.shortcuts.observe(step)
            for name in observers:
                self.model.parts[name].observe(step)
        if step.clock_was_read:
            self.replay.refusal = "a part reads the clock"
        return self.report | {("notes", key): each for key, each in self.model.take_notes().items()}

    def _update(self, step: Step, optimizer: Optimizer) -> None:
        """Makes the step's updates in order, each seeing the weights that the last one left."""
        for update in sorted({loss.update for loss in self.stage.losses.values()}):
            step.forget()
            total = self._total_loss(step, update)
            if total is None or self._lacks_labels(step):
                continue
            if not total.requires_grad:
                raise ShiftkitError(
                    f"stages.{self.name}.train: the losses of update {update} reach none of these "
                    "parts. Train a part that they depend on."
                )
            optimizer.minimise(total)
            self.model.memo.forget_values(self.rates)

    def _total_loss(self, step: Step, update: int) -> Tensor | None:
        total = None
        for (name, spec), weight in zip(self.stage.losses.items(), self.weights, strict=True):
            if spec.update != update:
                continue
            views = [step.view(stream) for stream in spec.streams()]
            if None in views:  # a memory or sampler that is still empty
                continue
            value = self.model.parts[f"{self.name}/{name}"](*views)
            terms = (
                {name: value}
                if isinstance(value, Tensor)
                else {f"{name}.{term}": each for term, each in value.items()}
            )
            for term, each in terms.items():
                self.report["terms", term] = each.detach()
                total = weight * each if total is None else total + weight * each
        return total

    def _lacks_labels(self, step: Step) -> bool:
        # This waits for the device, so only a stream that asks for it pays.
        views = (step.view(name) for name, each in self.streams.items() if each.skip_unlabelled)
        return any(view and not view.labels.weight.any() for view in views)

    def _open_draws(self) -> dict[str, PoolDraw | SamplerDraw]:
        model = self.model
        moving = {*self.rates, *self.stage.fit}
        frozen = "backbone" in model.parts.keys() - moving
        pixels = bool(model.prompts) or wiring.reads_pixels(self.recipe, self.name)
        draws: dict[str, PoolDraw | SamplerDraw] = {}
        for name, stream in self.streams.items():
            size = stream.batch_size or self.stage.batch_size
            if wiring.draws_rows(self.recipe, stream):
                draws[name] = PoolDraw(
                    stream, self.pools, size, (*self.place, name), frozen, pixels
                )
            elif stream.draw:
                draws[name] = SamplerDraw(stream, model, size)
        return draws

    def _length(self, draws: Mapping[str, PoolDraw | SamplerDraw]) -> tuple[int, int]:
        """Steps in an epoch (a pass over the first set that the losses read), and in all."""
        epochs, steps = self.stage.epochs, self.stage.steps
        pools = [draw for draw in draws.values() if isinstance(draw, PoolDraw)]
        pools.sort(key=lambda draw: self.sets.keys().isdisjoint(draw.stream.draw))
        per_epoch = pools[0].steps_per_pass() if pools else 0
        limits = (steps, None if epochs is None or not pools else epochs * per_epoch)
        total = min(limit for limit in limits if limit is not None)
        return per_epoch or total, total

    def _log_terms(self, clock: Clock, rates: Mapping[str, float]) -> None:
        losses, notes = map(_take_means, self.series.values())
        for term, mean in losses.items():
            if not math.isfinite(mean):
                raise self._diverged(f"the loss '{term}' became {mean} by step {clock.step}")
        when = {"epoch": clock.epoch, "step": clock.step, "steps": clock.steps}
        self.log("train", **when, lr=rates, losses=losses, statistics=notes)

    def _validate(self, pool: Pool, clock: Clock) -> float:
        # A head that is fitted at the end must be judged as it would then be.
        self.fits.run("end", clock.epoch, only=["head"])
        rows = Rows(self.model, pool)
        scores = score(rows.logits.argmax(1).cpu(), rows.labels.target.tolist(), self.model.classes)
        accuracy = getattr(scores, self.recipe.metric)
        self._set_training()
        self.log("validate", epoch=clock.epoch, step=clock.step, accuracy=accuracy)
        return accuracy

    def _diverged(self, how: str) -> ShiftkitError:
        place = f"stages.{self.name}"
        return ShiftkitError(f"{place}: {how}. Lower the learning rates in {place}.train.")


def _take_means(series: dict[str, list[Tensor]]) -> dict[str, float]:
    return {name: torch.stack(series.pop(name)).mean().item() for name in list(series)}
