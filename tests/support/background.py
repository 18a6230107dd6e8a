"""Wait for the learning that a graph or a middleware does on its own thread, after a request has returned."""

from evomagentic.learning.background import Background

_add = Background.add
_given_jobs = set()


def watch_learning(monkeypatch):
    def add(background, key, job):
        _given_jobs.add(background)
        _add(background, key, job)

    _given_jobs.clear()
    monkeypatch.setattr(Background, "add", add)


def wait_for_learning(seconds=300):
    for background in list(_given_jobs):
        background.wait(seconds)
