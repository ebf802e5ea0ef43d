"""The built wheel works outside the checkout, with this environment's libraries and no network."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_and_fits_and_predicts(tmp_path):
    site = tmp_path / "site"

    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    files = [path.relative_to(ROOT / "src") for path in ROOT.glob("src/zerogap/**/*.*")]
    sources = {path.as_posix() for path in files if "__pycache__" not in path.parts}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("zerogap/")} == sources

    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    assert str(site) in run(sys.executable, "-c", "import zerogap; print(zerogap.__file__)")
    zerogap = site / "bin" / "zerogap"
    run(zerogap, "example", "penguins")
    assert "Optimal" in run(zerogap, "fit", "penguins.csv", "-t", "body_mass_g", "-o", "m.zg")
    assert len(run(zerogap, "predict", "m.zg", "penguins.csv").splitlines()) == 1 + 344
