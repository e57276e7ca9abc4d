"""What a new user does first: install, and run the README's commands and the examples."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, environment, python, tiny_flags

README = (ROOT / "README.md").read_text()
# Whoever runs these tests has run the first, and the second is the install that is tested below.
ALREADY_RUN = ("make test", "pip install")
# Of the oracle's 24.7. No seed fixes these encrypted runs, which reach 97% to 98% of it.
NEARLY_THE_ORACLE = 0.95 * 24.7


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def shell(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"shell": True, "capture_output": True, "text": True}
    done = subprocess.run(command, cwd=folder, env=environment() | {"PATH": path}, **options)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def readme_commands(program):
    lines = [line.partition("#")[0].strip() for line in "".join(blocks("sh")).splitlines()]
    assert all(line.startswith(("make ", "ppmarl ", *ALREADY_RUN)) for line in lines)
    return [x for x in lines if x.startswith(program) and not x.startswith(ALREADY_RUN)]


def test_the_readmes_commands_and_program_run(tmp_path):
    """Training is cut short here, as `make demo` does it in full."""
    commands = [x + " --updates 5" * (" train " in x) for x in readme_commands("ppmarl")]
    printed = "".join(shell(command, tmp_path) for command in commands)
    assert "Share of the oracle" in printed
    [program] = blocks("python")
    assert "drone_0" in python("-c", program, cwd=tmp_path, check=True).stdout


def test_the_readmes_make_targets_run(tmp_path):
    """In a folder that shares this environment, so that nothing is installed or left behind."""
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/bin").symlink_to(Path(sys.executable).parent)
    flags = f" --no-print-directory -f {ROOT / 'Makefile'} -o .venv/.base"
    flags += " MAKE=true"
    printed = {command: shell(command + flags, tmp_path) for command in readme_commands("make")}
    assert list(tmp_path.glob("runs/*/world/drones.gif"))
    summary = json.loads(printed["make federation"])
    assert summary["score"] > NEARLY_THE_ORACLE
    assert [x["kind"] for x in summary["privacy"]] == ["computational"]


def test_the_drone_example_learns(tmp_path):
    printed = python(ROOT / "examples/train_drones.py", cwd=tmp_path, check=True).stdout
    assert float(re.findall(r"\d+\.\d", printed)[0]) > NEARLY_THE_ORACLE
    assert printed.count("Targets covered") == 10


def test_the_logs_example_learns(tmp_path):
    printed = python(ROOT / "examples/train_from_logs.py", cwd=tmp_path, check=True).stdout
    assert float(printed.split()[-1]) > 7  # Of at most 10. Hovering scores under 1.


def pip(*arguments):
    python("-m", "pip", *arguments, "--quiet", "--no-deps", "--no-build-isolation", check=True)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_the_main_job_runs_when_installed_elsewhere(tmp_path, source):
    package, site = f"git+{ROOT.as_uri()}", tmp_path / "site"
    if source == "wheel":
        pip("wheel", package, "--wheel-dir", tmp_path)
        [package] = tmp_path.glob("*.whl")
    pip("install", package, "--no-compile", "--target", site)
    tracked = shell("git ls-tree -r --name-only HEAD ppmarl", ROOT).split()
    assert [name for name in tracked if not (site / name).exists()] == []
    command = [sys.executable, "-v", site / "bin/ppmarl", "train", "drone", "--updates=2", "--json"]
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "check": True}
    done = subprocess.run(
        [*command, *tiny_flags()], env=os.environ | {"PYTHONPATH": str(site)}, **options
    )
    assert json.loads(done.stdout)["updates"] == 2
    assert str(site / "ppmarl/runs/training.py") in done.stderr
    assert str(ROOT / "ppmarl") + os.sep not in done.stderr


def test_every_link_in_the_docs_leads_somewhere():
    pages = [
        *ROOT.glob("*.md"),
        *(x for top in ("docs", "protocols", "usecases") for x in (ROOT / top).rglob("*.md")),
    ]
    for page in pages:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], (
                    page
                )
