"""Signals, broken files and streams, and threads: none may lose or change a fit."""

import io
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from stgraph.training import checkpoint, progress
from stgraph.training.checkpoint import Checkpoint
from stgraph.training.run import Run, full_precision
from stgraph.training.signals import handling, sigterm_as_ctrl_c
from tests.training.test_loop import error, fit, same

SIGNALS = [signal.SIGINT, signal.SIGTERM]


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    yield
    signal.signal(signal.SIGINT, before)


def sending(*numbers, at=27):
    return lambda step: [signal.raise_signal(number) for number in numbers if step == at]


@pytest.mark.parametrize("numbers", [[signal.SIGINT], [signal.SIGTERM], [signal.SIGTERM] * 2])
def test_a_signal_ends_training_after_its_step_with_the_best_so_far(numbers):
    before, run = [signal.getsignal(number) for number in SIGNALS], Run()
    model, history = fit(run, at_step=sending(*numbers))
    assert run.interrupted and history.steps == 28
    assert error(model).item() == history.best_score < history.scores[0][1]
    assert [signal.getsignal(number) for number in SIGNALS] == before


def test_a_second_ctrl_c_does_not_wait_for_the_step():
    assert fit(at_step=sending(signal.SIGINT, signal.SIGINT))[1].steps == 27


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_stops_at_once_before_training_and_loses_nothing_after_it(number):
    with pytest.raises(KeyboardInterrupt), Run().active():
        signal.raise_signal(number)
    run = Run()
    with sigterm_as_ctrl_c(), run.active():
        fit(run, steps=2)
        signal.raise_signal(number)
    assert run.interrupted and run.out_of_time()


def test_a_programs_own_handler_stays_in_charge():
    heard = []
    with handling(signal.SIGTERM, lambda number, _: heard.append(number)):
        assert fit(at_step=sending(signal.SIGTERM))[1].steps == 60
    assert heard == [signal.SIGTERM]


def test_a_checkpoint_that_cannot_be_written_gives_one_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_WRITES", 0)
    folder = tmp_path / "scratch"
    folder.mkdir()
    run = Run(checkpoint=Checkpoint(folder / "c", "a", resume=False, writes=True))
    model, _ = fit(run, at_step=lambda step: step == 20 and shutil.rmtree(folder))
    folder.touch()
    run.checkpoint.discard()
    assert same(model, fit()[0]) and run.checkpoint.failed
    assert capsys.readouterr().err.count("Warning: the checkpoint") == 1


@pytest.fixture
def slow_steps(monkeypatch):
    """An `at_step` by which each step takes two seconds."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return lambda step: now.__setitem__(0, now[0] + 2)


def test_a_log_file_gets_a_line_now_and_then(slow_steps, capsys):
    fit(Run(verbose=True), at_step=slow_steps)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 4 and lines[0].startswith("training 8%, 0:01:50 left, best validation")
    fit(at_step=slow_steps)
    assert not capsys.readouterr().err


def test_a_notebook_without_widgets_gets_lines_and_no_warning(slow_steps, monkeypatch, capsys):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with warnings.catch_warnings(action="error"):
        fit(Run(verbose=True), at_step=slow_steps)
    assert capsys.readouterr().err.count("training") == 4


class Terminal(io.StringIO):
    hung_up = False

    def isatty(self):
        return True

    def write(self, text):
        if self.hung_up:
            raise OSError(5, "Input/output error")
        return super().write(text)


def test_a_terminal_gets_a_bar_and_may_hang_up(monkeypatch):
    terminal = Terminal()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    model, _ = fit(Run(verbose=True), at_step=lambda step: setattr(terminal, "hung_up", step > 9))
    assert "━" in terminal.getvalue() and same(model, fit()[0])


@pytest.mark.parametrize("absent", [True, False])
def test_a_closed_standard_error_loses_no_fit(absent, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_TO_FIRST_LINE", 0)
    with io.StringIO() as closed:
        monkeypatch.setattr(sys, "stderr", None if absent else closed)
    assert fit(Run(verbose=True))[1].steps == 60


def test_a_broken_pipe_does_not_fail_the_process():
    reader, writer = os.pipe()
    os.close(reader)
    code = "from stgraph.training.console import say; say('a'); say('b'); print('done')"
    done = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=writer)
    os.close(writer)
    assert (done.returncode, done.stdout.strip()) == (0, b"done")


def test_two_fits_in_two_threads_equal_the_serial_fit():
    together = threading.Barrier(2)

    def one(_):
        together.wait()
        return fit(at_step=lambda step: time.sleep(0.001))[0]  # lets the other thread run

    state = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(one, range(2)))
    assert all(same(model, fit()[0]) for model in models)
    assert torch.equal(torch.get_rng_state(), state)


def test_overlapping_predictions_restore_the_callers_tf32():
    before, blocks = torch.backends.cudnn.conv.fp32_precision, [full_precision(), full_precision()]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for method, arguments in (("__enter__", ()), ("__exit__", (None,) * 3)):
            for thread, block in zip((first, second), blocks, strict=True):
                thread.submit(getattr(block, method), *arguments).result()
    assert torch.backends.cudnn.conv.fp32_precision == before != "ieee"
