import os
import time

from compdbg.process.confinement import mirror


def test_what_a_program_may_write_is_copied_and_the_rest_is_linked(tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "SMALL_BYTES", 4)
    monkeypatch.setattr(mirror, "MAX_ENTRIES", 12)
    real = tmp_path / "real"
    files = {"log.txt": "log", "data.bin": "old and large", "out/last.pt": "new and large", ".git/HEAD": "x"}
    for name, text in (files | {f"shards/{number}": "x" for number in range(20)}).items():
        (real / name).parent.mkdir(parents=True, exist_ok=True)
        (real / name).write_text(text)
    os.utime(real / "data.bin", (0, 0))
    own = mirror.mirrored(real, tmp_path / "own", time.time() - 60)
    assert {name: (own / name).read_text() for name in files} == files
    assert sorted(path.name for path in own.rglob("*") if path.is_symlink()) == [".git", "data.bin", "shards"]
