import subprocess
from datetime import UTC, datetime

import torch

import ppmarl
from ppmarl.runs import provenance


def test_a_run_says_what_made_it(train):
    start = datetime.now(UTC).replace(microsecond=0)
    made = train(updates=1).summary["provenance"]
    assert made["version"] == ppmarl.__version__
    assert torch.__version__.startswith(made["libraries"]["torch"])
    assert datetime.fromisoformat(made["date"]) >= start
    assert made["machine"]["cores"] >= 1


def test_the_commit_is_a_clones_own_and_shows_an_edit(tmp_path):
    def git(*arguments):
        author = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        return subprocess.check_output(["git", *author, *arguments], cwd=tmp_path, text=True)

    commit = provenance._commit.__wrapped__
    (tmp_path / "ppmarl").mkdir()
    (source := tmp_path / "ppmarl/a.py").write_text("")
    git("init"), git("add", "."), git("commit", "-m", "Start")
    head = git("rev-parse", "HEAD").strip()
    assert commit(tmp_path) == head != commit(tmp_path / "ppmarl")
    source.write_text("edited")
    assert commit(tmp_path) == f"{head}-dirty"
