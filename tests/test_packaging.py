import re
import subprocess
import sys
import zipfile

from tests.helpers import ROOT, sql


def test_the_wheel_works_away_from_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        assert {"loopguard/py.typed", "loopguard/openclaw/plugin/index.mjs"} <= set(archive.namelist())
        assert not [
            name for name in archive.namelist() if name.endswith(".pyc") or not name.startswith("loopguard")
        ]
    subprocess.run(
        [sys.executable, "-m", "loopguard", "db", "upgrade", "--db", "../a.db"],
        cwd=tmp_path / "site",
        check=True,
    )
    assert sql(tmp_path / "a.db", "SELECT count(*) FROM pairs") == [(0,)]


def test_the_demo_tells_its_story():
    done = subprocess.run(
        [sys.executable, "-m", "scripts.demo"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    story = (
        "notice: We have answered",
        "notice: Stopped",
        "still suppressed",
        "107 turns",
        "Beta speaks: answered",
    )
    assert re.search(".*".join(story), done.stdout, re.DOTALL)
