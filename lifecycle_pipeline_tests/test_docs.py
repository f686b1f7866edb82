"""What the manual tells people to type is run here."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import typer

import lifecycle_pipeline as lp
from lifecycle_pipeline.cli.main import build_app
from lifecycle_pipeline_tests.orchestration.serving import eventually, serving
from lifecycle_pipeline_tests.support import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], (page, anchor)


def test_every_command_is_in_the_manual_and_has_an_example():
    manual = "".join(page.read_text() for page in PAGES)
    for name, command in typer.main.get_command(build_app()).commands.items():
        assert re.search(rf"(lifecycle |`){name}\b", manual), name
        for each in getattr(command, "commands", {name: command}).values():
            assert "Example: " in each.help, (name, each.name)


def test_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/python.md", "python")[0], {})
    listed = set(re.findall(r"`(\w+)`", (PROJECT / "docs/python.md").read_text().partition("| to |")[2]))
    assert {name for name in lp.__all__ if name.islower() and callable(getattr(lp, name))} == listed - {"start", "end"}


def test_definitions_page(store, tmp_path):
    (tmp_path / "example.yaml").write_text(blocks("docs/definitions.md", "yaml")[0])
    lp.apply(store, tmp_path / "example.yaml")
    assert lp.query(store, "weather", "day").columns[2:6] == ["temp_AVG", "temp_MIN", "temp_MAX", "temp_P95"]


@pytest.mark.parametrize("page", ["counters", "derived-fields", "kept-rows", "sources", "structures"])
def test_the_first_example_of_a_page_applies_by_itself(store, tmp_path, page):
    (tmp_path / "example.yaml").write_text(blocks(f"docs/{page}.md", "yaml")[0])
    lp.apply(store, tmp_path / "example.yaml", yes=True)
    assert len(lp.status(store)) == 1


def test_the_first_example_of_each_kind_of_source_applies(tmp_path):
    pages = [page for page in PAGES if page.parent.name == "sources" and page.stem != "adding-a-kind"]
    assert pages
    for page in pages:
        (tmp_path / "example.yaml").write_text(blocks(page, "yaml")[0])
        lp.apply(store := lp.Store(tmp_path / page.stem, create=True), tmp_path / "example.yaml")
        assert lp.source_status(store), page.name


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The last commit, built into a wheel from its git URL and installed outside the checkout."""
    if not shutil.which("git") or not (PROJECT / ".git").exists():
        pytest.skip("this is not a git checkout")
    pip, site = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "site"
    build = ["wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, f"git+{PROJECT.as_uri()}"]
    subprocess.run([*pip, *build], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl")], check=True)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("PATH", f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("LIFECYCLE_HOME", raising=False)
    return site


@pytest.mark.server
def test_readme_takes_a_newcomer_to_aged_rows(installed, tmp_path):
    def shell(script):
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, input="y\n", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    make_file, set_up, look = blocks("README.md", "sh")
    assert str(installed) in shell(f"{sys.executable} -c 'import lifecycle_pipeline as lp; print(lp.__file__)'")
    before_up, _ = set_up.split("lifecycle up")
    shell(make_file + before_up)
    with serving(tmp_path / "lifecycle_data", "up", cwd=tmp_path) as server:
        eventually(lambda: server.has_materialized("power", "rule_2"))
        assert shell(look).endswith(blocks("README.md", "text")[0])
    assert lp.status(lp.Store(tmp_path / "lifecycle_data"))[0].tiers[0].held.rows == 0
    demo = 'import pathlib, lifecycle_pipeline.demo.prepare as demo; demo.prepare_demo(pathlib.Path("demo"))'
    shell(f"{sys.executable} -c '{demo}'")
    assert len(lp.status(lp.Store(tmp_path / "demo"))) == 3
