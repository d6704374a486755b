"""The package as users install it, used away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, TINY


def check(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_package_trains_the_demo_and_detects(tmp_path, way):
    source, site, home = tmp_path / "source", tmp_path / "site", tmp_path / "home"
    for name in ("mtda_sb", "hparams", "recipes"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE", "MANIFEST.in", "requirements-detect.txt"):
        shutil.copy(ROOT / name, source)
    if way == "wheel":
        check(sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check", cwd=source)
        (package,) = source.glob("dist/*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "source"]):
            check("git", *words, cwd=source)
        package = f"git+{source.as_uri()}"
    check(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site,
        package,
    )
    home.mkdir()
    outside = {"cwd": home, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in check(
        sys.executable, "-c", "from mtda_sb.utils.files import shipped; print(shipped('hparams'))", **outside
    )
    for pattern in ("hparams/**/*.yaml", "recipes/*/*.*"):
        assert len(list((site / "mtda_sb").glob(pattern))) == len(list(source.glob(pattern)))
    printed = check(site / "bin/mtda-sb", "train", "demo", TINY, "--report", "--steps_per_epoch", 100, **outside)
    assert "test/home" in printed and (home / "results/demo/report.html").exists()
    suggested = printed.splitlines()[-1].split()
    assert check(site / "bin" / suggested[0], *suggested[1:], **outside).startswith("filename\tonset\toffset")
