import os
import signal
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture(scope="session")
def run_python():
    """Runs code in a new interpreter, and gives what it printed. A hang is a failure."""

    def run(code, folder=None, **environment):
        with subprocess.Popen(
            [sys.executable, "-c", textwrap.dedent(code)],
            cwd=folder,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                printed, complaints = process.communicate(timeout=300)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        assert process.returncode == 0 and "Traceback" not in complaints, complaints
        return printed.splitlines()

    return run
