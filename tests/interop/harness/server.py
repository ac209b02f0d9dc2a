"""The `lakewarden` binary, as a server process and as a command."""

import os
import select
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from harness.client import Client

BANNER = "Lakewarden is listening on "
TIMEOUT_SECONDS = 120


def binary() -> Path:
    if "LAKEWARDEN_BIN" not in os.environ:
        raise RuntimeError("Set LAKEWARDEN_BIN, or use tests/interop/run or benches/run, which build it.")
    return Path(os.environ["LAKEWARDEN_BIN"]).resolve(strict=True)


def environment(variables: Mapping[str, str] | None) -> dict[str, str]:
    """Leaves out the developer's own settings, which could point at a server or a database that matters."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("LAKEWARDEN_")}
    return {**inherited, **(variables or {})}


def run_command(
    directory: Path, *arguments: str, variables: Mapping[str, str] | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        [binary(), *arguments],
        cwd=directory,
        env=environment(variables),
        input=stdin.encode(),
        capture_output=True,
        timeout=TIMEOUT_SECONDS,
    )


class Server:
    """`lakewarden serve`, run in `directory` on a free loopback port, which changes at each start."""

    url: str

    def __init__(self, directory: Path, *arguments: str, variables: Mapping[str, str] | None = None) -> None:
        self.directory = directory
        self.data_directory = directory / "lakewarden-data"
        self._arguments = arguments
        self._variables = {"LAKEWARDEN_LISTEN": "127.0.0.1:0", **(variables or {})}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._process = subprocess.Popen(
            [binary(), "serve", *self._arguments],
            cwd=self.directory,
            env=environment(self._variables),
            stdout=subprocess.PIPE,
            text=True,
        )
        output = self._process.stdout
        assert output is not None
        line = output.readline() if select.select([output], [], [], TIMEOUT_SECONDS)[0] else ""
        if not line.startswith(BANNER):
            raise RuntimeError(f"The server printed {line!r} and ended with status {self.stop(signal.SIGKILL)}.")
        self.url = line.removeprefix(BANNER).strip()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns the exit status, which is negative if the signal ended the process."""
        with self._process as process:
            try:
                process.send_signal(how)
                return process.wait(TIMEOUT_SECONDS)
            finally:
                process.kill()

    def admin(self) -> Client:
        return Client(self.url, (self.data_directory / "admin.token").read_text().strip())

    def new_user(self, name: str) -> Client:
        return Client(self.url, self.admin().one(f"CREATE USER {name}; CREATE TOKEN FOR {name}")["token"])
