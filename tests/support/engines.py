"""Real PostgreSQL, Chroma and Dask, on loopback, for as long as the tests need them."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

PASSWORD = "Tr0ub4dor-wombat"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Program:
    def __init__(self, folder, name, *arguments, **variables):
        self._command = [Path(sys.executable).with_name(name), *map(str, arguments)]
        self._folder, self._variables, self.log = folder, variables, folder / "log"
        folder.mkdir(parents=True, exist_ok=True)
        self.start()

    def start(self):
        with self.log.open("a") as log:
            options = {"cwd": self._folder, "stdout": log, "stderr": log, "start_new_session": True}
            self.process = subprocess.Popen(self._command, env=os.environ | self._variables, **options)

    def until(self, condition):
        def met():
            assert self.process.poll() is None, self.log.read_text()
            return condition()

        eventually(met)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Chroma(Program):
    def __init__(self, folder):
        self.port, self.data = free_port(), folder / "data"
        self.url = f"http://127.0.0.1:{self.port}"
        options = ("--path", self.data, "--host", "127.0.0.1", "--port", self.port)
        super().__init__(folder, "chroma", "run", *options, ANONYMIZED_TELEMETRY="False")

    def start(self):
        super().start()
        self.until(lambda: listening(self.port))


class Dask:
    """Each worker is a process with a home of its own."""

    def __init__(self, folder, workers=2):
        port = free_port()
        self.address, local = f"tcp://127.0.0.1:{port}", ("--host", "127.0.0.1", "--no-dashboard")
        page = ("--dashboard-address", "127.0.0.1:0")
        self.scheduler = Program(folder / "scheduler", "dask", "scheduler", "--port", port, *local, *page)
        options = ("worker", self.address, *local, *page, "--nthreads", 1, "--no-nanny", "--memory-limit", 0)
        self.homes = [folder / f"worker-{number}" / "home" for number in range(workers)]
        self.workers = [Program(home.parent, "dask", *options, EVOMAGENTIC_HOME=str(home)) for home in self.homes]
        for worker in self.workers:
            worker.until(lambda log=worker.log: "Registered to" in log.read_text())

    def kill(self):
        for program in (*self.workers, self.scheduler):
            program.kill()


class Postgres:
    """It asks for a password, and sorts text as English does, like most that users have."""

    def __init__(self):
        found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)  # noqa: PTH207
        if not found:
            pytest.skip("PostgreSQL is not installed")
        self._programs, self._port = Path(found).resolve().parent, free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._user = "nobody" if os.getuid() == 0 else None  # It refuses to run as root.
        (secret := self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        english = ("-E", "UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en")
        self._do("initdb", "-U", "team", "-A", "scram-sha-256", f"--pwfile={secret}", "--no-sync", *english)
        self.url = f"postgresql://team:{PASSWORD}@127.0.0.1:{self._port}/postgres"
        self.start()

    def _do(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._do("pg_ctl", "start", "-w", "-l", self._folder / "log", "-o", f"-p {self._port} -h 127.0.0.1 -k ''")

    @property
    def pid(self):
        return int((self._folder / "data" / "postmaster.pid").read_text().split()[0])

    def crash(self):
        self._do("pg_ctl", "stop", "-m", "immediate")

    def remove(self):
        self.crash()
        shutil.rmtree(self._folder)
