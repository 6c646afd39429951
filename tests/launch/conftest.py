import os

import pytest

from vitjax.cli.parser import parse

AWKWARD = """a "b" 'c' $(touch pwned) `d` $HOME \\ ; é"""


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """`vitjax launch`, in this process."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        options = parse(["launch", *map(str, arguments)])
        options.run(options)

    yield run
    assert not list(tmp_path.rglob("pwned"))


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script on the PATH."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(name, script):
        (folder / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / name).chmod(0o755)

    return install
