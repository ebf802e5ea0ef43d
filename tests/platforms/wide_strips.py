"""The tiles' tests at the strip width of AVX-512, which the `avx2` platform runs by name."""

import os
import subprocess
import sys
from pathlib import Path

TILES = str(Path(__file__).parents[1] / "kernels" / "test_tiles.py")


def test_the_tiles_at_the_width_of_avx512(tmp_path):
    """LLVM splits a strip into whatever registers there are, so any processor runs either width."""
    code = (
        "from zerogap.runtime import simd; simd.STRIP_BYTES = 256\n"
        f"import pytest; raise SystemExit(pytest.main([{TILES!r}, '-q', '-pno:cacheprovider']))"
    )
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path),  # The usual cache holds code of the usual width.
        "NUMBA_OPT": "1",  # The quickest to compile.
    }
    ran = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
