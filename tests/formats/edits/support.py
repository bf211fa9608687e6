import difflib
import subprocess
from pathlib import Path


def git(*words, folder="."):
    settings = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.run(["git", *settings, *words], cwd=folder, capture_output=True, check=True).stdout


def write(files):
    """None deletes a file."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Path(name).unlink()
        else:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def commit(files, folder="."):
    write(files)
    git("init", folder=folder)
    git("add", "--all", folder=folder)
    git("commit", "-m", "Change\n\n- one thing\n- another", folder=folder)


def by_name(edits, root):
    assert all(Path(edit.file).is_absolute() for edit in edits)
    return {str(Path(edit.file).relative_to(root)): (edit.old, edit.new) for edit in edits}


def diff_of(old, new, name="train.py", context=2):
    return "".join(
        difflib.unified_diff(old.splitlines(True), new.splitlines(True), f"a/{name}", f"b/{name}", n=context)
    )
