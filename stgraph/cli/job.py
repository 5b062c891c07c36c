"""The course of every job: check, read, fit or load, write, report."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import typer

import stgraph as sg
from stgraph.cli.flags import flag, given
from stgraph.cli.messages import INTERRUPTED, leads, say, warn
from stgraph.cli.options import Fitting, Results, Settings
from stgraph.cli.paths import Output, check_outputs
from stgraph.cli.reading import Files, Layout, reader_options
from stgraph.core.outputs import Outputs
from stgraph.errors import InputError, option
from stgraph.io import input_paths, summarize
from stgraph.io.write import TABLE_SUFFIXES
from stgraph.training.run import pick_device

_SUFFIXES = {"report": (".html", ".htm"), "save": (), "checkpoint": ()}


class Job:
    """One command. Making it checks all that needs no training, and reads the data.

    Args:
        results: What `--out` is to hold; `asked` has the same as keywords of `predict`.
        outputs: The files to write, by keyword; None where the flag was not given.
        formats: The suffixes that `--out` may have.
        inputs: Sources that the command reads besides `files`.
        evaluates: Whether the command only scores a copy of the model.
    """

    def __init__(
        self,
        files: Files,
        layout: Layout,
        settings: Settings,
        fitting: Fitting,
        outputs: Mapping[str, Path | None],
        *,
        results: Results,
        formats: tuple[str, ...] = TABLE_SUFFIXES,
        inputs: Sequence[str | None] = (),
        evaluates: bool = False,
    ) -> None:
        self.asked = given(results)
        self._outputs = Outputs(**self.asked)
        self._level: dict[str, Any] = {} if results.level is None else {"level": results.level}
        self._failures: list[InputError] = []
        self._fitting, self._report = fitting, outputs.get("report")
        self._fits = evaluates or fitting.model is None
        self._names = [Path(name).name for name in files.readings]
        paths = {name: path for name, path in {**outputs, "save": fitting.save}.items() if path}
        if not paths and not evaluates:
            raise InputError("there is nothing to write: give --out, --report or --save")
        self._checkpoint = self._pick_checkpoint(list(paths.values()))
        if self._checkpoint:
            paths["checkpoint"] = self._checkpoint
        suffixes = {**_SUFFIXES, "out": formats}
        check_outputs(
            [Output(flag(n), path, suffixes.get(n, TABLE_SUFFIXES)) for n, path in paths.items()],
            input_paths([*files.sources(), fitting.model, *inputs]),
        )
        self.data = sg.read(**reader_options(files, layout))
        self.model = self._load(settings) if fitting.model else self._build(settings)
        pick_device(fitting.device)
        self.model.check_options()

    def _pick_checkpoint(self, outputs: list[Path]) -> Path | None:
        fitting = self._fitting
        if not self._fits:
            idle = [name for name in ("save", "resume", "checkpoint") if getattr(fitting, name)]
            if fitting.max_time is not None and not self._report:
                idle.append("max_time")
            if idle:
                raise InputError(f"{flag(idle[0])} has no effect with --model: nothing is fitted")
            return None
        if fitting.checkpoint or not outputs:
            if fitting.resume and not fitting.checkpoint:
                raise InputError("--resume needs --checkpoint, since this command writes no file")
            return fitting.checkpoint
        return Path(f"{outputs[0]}.checkpoint")

    def _run_options(self) -> dict[str, Any]:
        options = {k: v for k, v in given(self._fitting).items() if k not in ("model", "save")}
        return {**options, "checkpoint": self._checkpoint}

    def _build(self, settings: Settings) -> Any:
        if getattr(settings, "horizon", 1) is None:
            raise InputError("--horizon is needed: the number of steps to forecast")
        return getattr(sg, settings.estimator)(**given(settings), **self._run_options())

    def _load(self, settings: Settings) -> Any:
        path = self._fitting.model
        model = sg.load(path, device=self._fitting.device)
        if type(model).__name__ != settings.estimator:
            raise InputError(f"{path} holds a model for `stgraph {model.job}`, not for this job")
        for name, value in given(settings).items():
            saved = getattr(model, name)
            if value not in (saved, (saved,)):  # Python takes one name in place of a list
                had = "without it" if saved in (None, ()) else f"with {option(name, saved)}"
                raise InputError(f"{flag(name)} cannot change a saved model: {path} was made {had}")
        return model.set_params(**self._run_options())

    def _announce(self, expected: Iterable[str] = ()) -> None:
        """Say what is suspect. This comes after all checks, so that an error stands alone."""
        summary = summarize(self.data, expected=expected)
        for note in (*summary.notes, *summary.warnings):
            warn(note)
        if self._checkpoint and self._checkpoint.exists() != self._fitting.resume:
            advice = "there is none" if self._fitting.resume else "--resume would go on from it"
            warn(f"starting afresh, and not from {self._checkpoint}: {advice}")

    def check_results(self, ids: Iterable[str], table: pd.DataFrame | None) -> None:
        """Refuse `--per` and `--by` before the fit, for a result on `ids` with this `table`."""
        self._outputs.check(self.data.times[-1:], self.data.freq, list(ids), table)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Around the making of one file. If that fails, the others are still written."""
        try:
            yield
        except InputError as error:
            self._failures.append(error)

    def _save(self) -> None:
        if self._fitting.save:
            with self.writing():
                self.model.save(self._fitting.save)
                say(f"Saved the model to {self._fitting.save}")

    def fit(self, expected: Iterable[str] = ()) -> None:
        """Fit and save the model, unless it was loaded. `expected` ids need have no readings."""
        self._announce(expected)
        if self._fits:
            self.model.fit(self.data)
            self._save()

    def evaluate(self, **options: Any) -> "sg.Evaluation":
        """Score a copy of the model, which then takes its place."""
        self._announce()
        if self._fitting.model:
            say(f"Refitting with the options of {self._fitting.model}, so that no test data leak.")
        evaluation = sg.evaluate(self.model, self.data, **self._level, **options)
        self.model = evaluation.model
        self._save()
        return evaluation

    def write(
        self, path: Path | None, make: Callable[[], pd.DataFrame], **options: Any
    ) -> pd.DataFrame | None:
        """Write the table that `make` gives, if there is a `path`, and return it."""
        table = None
        if path and leads():
            with self.writing():
                table = make()
                sg.write(table, path, **options)
                counts = table["flag"].value_counts().items() if "flag" in table else ()
                flagged = "".join(f", {count:,} flagged {word}" for word, count in counts if word)
                say(f"Wrote {path}: {len(table):,} rows{flagged}")
        return table

    def finish(self, evaluation: "sg.Evaluation | None" = None, **contents: Any) -> None:
        """Write the report, with these keywords of `write_report`, and set the exit status."""
        interrupted = self._fits and self.model.interrupted_
        if self._report:
            if evaluation is None and not interrupted:
                evaluation = self._evaluate_for_report()
                if evaluation is not None and evaluation.model.interrupted_:
                    warn("the report has no held-out scores: their fit was interrupted")
                    evaluation, interrupted = None, True
            more = f" and {len(self._names) - 1} more" if len(self._names) > 1 else ""
            contents.update(self.asked, evaluation=evaluation, source=self._names[0] + more)
            if leads():
                with self.writing():
                    sg.write_report(self._report, self.model, self.data, **contents)
                    say(f"Wrote {self._report}")
        if self._failures:
            raise InputError("; ".join(map(str, self._failures)), self._failures[0].option)
        if interrupted:
            if self._checkpoint and self._checkpoint.exists():
                say("To finish the training, run the same command with --resume.")
            raise typer.Exit(INTERRUPTED)

    def _evaluate_for_report(self) -> "sg.Evaluation | None":
        say("Fitting a copy on part of the data, for the report's held-out scores.")
        copy = dataclasses.replace(self.model, checkpoint=None, resume=False)
        try:
            return sg.evaluate(copy, self.data, **self._level)
        except InputError as error:
            cause = str(error).partition(": ")[0]  # the rest is advice for `stgraph evaluate`
            warn(f"the report has no held-out scores: {cause}")
            return None
