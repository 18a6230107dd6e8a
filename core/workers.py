"""Run jobs on a few threads."""

import threading
from collections.abc import Callable, Iterable


def side_by_side(jobs: Iterable[Callable[[], object]], workers: int) -> None:
    """Run jobs in parallel. An error stops new jobs, and is raised once the others end. Ctrl-C does not wait."""
    waiting, lock, errors = iter(jobs), threading.Lock(), list[BaseException]()
    if workers == 1:
        for job in waiting:
            job()
        return

    def work() -> None:
        try:
            while not errors:
                with lock:
                    job = next(waiting, None)
                if job is None:
                    return
                job()
        except BaseException as error:  # noqa: BLE001 - raised again by the caller's thread
            errors.append(error)

    threads = [threading.Thread(target=work, name="evomagentic-worker", daemon=True) for _ in range(workers)]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(0.2)  # On Windows, Ctrl-C does not end a join without a timeout.
    except KeyboardInterrupt as error:
        errors.append(error)
        raise
    if errors:
        raise errors[0]
