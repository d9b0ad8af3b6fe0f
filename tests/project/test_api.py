"""`ppal.Project`, as a Python user calls it."""

import doctest
import inspect

import pytest

import ppal
from ppal.api import project as module


def test_the_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
    project = ppal.Project("work")
    for call, named in (
        (lambda: project.next(budget=[3]), "budget"),
        (lambda: project.next(3, min_score=30), "min_score"),
        (lambda: project.next(size=3), "size"),
        (lambda: project.import_answers(None), "path"),
        (lambda: project.settle(3), "keep"),
        (lambda: ppal.Project(7), "folder"),
        (lambda: ppal.Project.create("new", images="digits", classes=[1, 2]), "classes"),
        (lambda: ppal.Project.create("new", images="digits", options="seed=1"), "options"),
    ):
        with pytest.raises(ppal.PpalError, match=named):
            call()
    assert project.release("batch-001") == 4


def test_every_argument_is_documented():
    for name, method in inspect.getmembers(ppal.Project, inspect.isroutine):
        if not name.startswith("_"):
            arguments = inspect.signature(method).parameters.keys() - {"self"}
            assert not [one for one in arguments if f" {one}: " not in method.__doc__], name
