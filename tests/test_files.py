import os
import subprocess

from fairseq_ot.files import remove_abandoned, write_text


def test_only_a_dead_writers_scratch_files_are_removed(tmp_path):
    with subprocess.Popen(["true"]) as ended:
        pass
    running = f".partial-{os.getppid()}-a.txt"
    for name in (running, f".partial-{ended.pid}-a.txt", ".partial-notes"):
        (tmp_path / name).touch()
    other = tmp_path / f".partial-{ended.pid}-b"
    (other / "inner").mkdir(parents=True)
    write_text(tmp_path / "a.txt", "new")
    assert {path.name for path in tmp_path.iterdir()} == {
        "a.txt",
        running,
        other.name,
        ".partial-notes",
    }
    remove_abandoned(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"a.txt", running, ".partial-notes"}
