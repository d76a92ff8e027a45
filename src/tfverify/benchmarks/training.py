"""The published training recipes, run on a worker and judged."""

from collections import defaultdict
from dataclasses import dataclass

from tfverify.inputs import text
from tfverify.inputs.digits import Digits
from tfverify.progress import ProgressCallback
from tfverify.report.format import CheckOutcome, Series
from tfverify.worker.api import training
from tfverify.worker.process import Worker

MNIST_EPOCHS, PTB_EPOCHS = 10, 13

_MNIST_BATCH, _PROGRESS_EVERY = 64, 100
# The fewest digits, the fewest steps, and the test error to be met. docs/workloads.md has what
# was measured for each.
_MNIST_BOUNDS = ((55_000, 8590, 0.01), (3600, 560, 0.05), (1000, 200, 0.10))
# The Penn Treebank's training set, and a twentieth above its published test perplexity.
_PTB_WORDS, _PTB_BOUND = 929_589, 122.0
_LEAST_FALL = 0.8


@dataclass(frozen=True)
class Trained:
    # "skipped" where no bound is known for so little training.
    outcome: CheckOutcome
    sentence: str
    curves: tuple[Series, ...]


class _Curves:
    def __init__(self, worker: Worker, title: str) -> None:
        self._gpu, self._title = worker.target.gpu, title
        self._points: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def add(self, name: str, step: int, value: float) -> None:
        self._points[name].append((step, round(value, 4)))

    def series(self) -> tuple[Series, ...]:
        return tuple(
            Series(name=f"{self._title} {name}", gpu=self._gpu, over="step", points=tuple(points))
            for name, points in self._points.items()
        )


def judge_mnist(error: float, digits: int, steps: int) -> tuple[CheckOutcome, str]:
    sentence = f"MNIST: {error:.2%} test error after {steps:,} steps on {digits:,} digits"
    for fewest_digits, fewest_steps, bound in _MNIST_BOUNDS:
        if digits >= fewest_digits and steps >= fewest_steps:
            return "passed" if error <= bound else "failed", f"{sentence}; the bound is {bound:.1%}"
    return "skipped", f"{sentence}; a bound needs 200 steps on 1,000 digits"


def train_mnist(worker: Worker, digits: Digits, epochs: int, progress: ProgressCallback) -> Trained:
    images, labels = digits.training
    per_epoch = len(labels) // _MNIST_BATCH
    total, done, curves = epochs * per_epoch, 0, _Curves(worker, "MNIST")
    worker.run(training.begin_mnist, batch=_MNIST_BATCH, digits=images, labels=labels)
    for last in dict.fromkeys([*range(0, total, _PROGRESS_EVERY), total - 1]):
        now = worker.run(training.advance_mnist, done, last + 1 - done)
        validation = worker.run(training.mnist_error, *digits.validation)
        progress(
            f"step {last} (epoch {last / per_epoch:.2f}): "
            f"{1000 * now['seconds'] / (last + 1 - done):.1f} ms, loss {now['loss']:.3f}, "
            f"rate {now['rate']:.6f}, minibatch error {now['error']:.1%}, "
            f"validation error {validation:.1%}",
            last / total,
            keep=True,
        )
        curves.add("loss", last, now["loss"])
        curves.add("validation error (%)", last, 100 * validation)
        done = last + 1
    error = worker.run(training.mnist_error, *digits.test)
    return Trained(*judge_mnist(error, len(labels), total), curves.series())


def judge_ptb(held_out: list[float], test: float | None, words: int) -> tuple[CheckOutcome, str]:
    """`held_out` starts with the untrained model's. A short text overfits, so the best counts."""
    first, best = held_out[0], min(held_out[1:])
    sentence = f"PTB: held-out perplexity went from {first:,.0f} to {best:,.1f}"
    sentence += "" if best == held_out[-1] else f" at best, and ended at {held_out[-1]:,.1f}"
    sentence += f", and the test perplexity is {test:,.1f}" if test else ""
    if not best <= _LEAST_FALL * first:
        return "failed", f"{sentence}; it must fall by a fifth"
    if test and words == _PTB_WORDS and len(held_out) > PTB_EPOCHS:
        outcome: CheckOutcome = "passed" if test <= _PTB_BOUND else "failed"
        return outcome, f"{sentence}; the bound is {_PTB_BOUND:g}"
    return "passed", sentence


def train_ptb(
    worker: Worker, corpus: text.Corpus, epochs: int, progress: ProgressCallback
) -> Trained:
    per_epoch = (len(corpus.training) // text.BATCH - 1) // text.STEPS
    stride, curves = max(per_epoch // 10, 10), _Curves(worker, "PTB")
    worker.run(training.begin_ptb, text.BATCH, corpus.training, corpus.vocabulary)
    held_out = []

    def evaluate(epoch: int) -> None:
        held_out.append(worker.run(training.ptb_perplexity, corpus.validation))
        curves.add("held-out perplexity", epoch * per_epoch, held_out[-1])
        progress(f"epoch {epoch}: held-out perplexity {held_out[-1]:,.1f}", keep=True)

    evaluate(0)
    for epoch in range(epochs):
        rate = 0.5 ** max(epoch - 3, 0)
        for first in range(0, per_epoch, stride):
            start, steps = epoch * per_epoch + first, min(stride, per_epoch - first)
            now = worker.run(training.advance_ptb, start, steps, rate)
            curves.add("training perplexity", start + steps, now["perplexity"])
            progress(
                f"epoch {(start + steps) / per_epoch:.2f}: perplexity {now['perplexity']:,.1f}, "
                f"rate {rate:.4g}, {steps * text.BATCH * text.STEPS / now['seconds']:,.0f} words/s",
                start / per_epoch / epochs,
                keep=True,
            )
        evaluate(epoch + 1)
    worker.run(training.check_ptb)
    test = None if corpus.test is None else worker.run(training.ptb_perplexity, corpus.test)
    return Trained(*judge_ptb(held_out, test, len(corpus.training)), curves.series())
