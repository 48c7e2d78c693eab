"""Runs the Python blocks and the `$ tfdata` lines of each page, in order, and checks its links."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = sorted(ROOT.glob("docs/reference/*.md"))
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(python|console|text)\n(.*?)^```", re.M | re.S)


def runnable_blocks(page):
    return [(kind, code) for skipped, kind, code in BLOCK.findall(page.read_text()) if not skipped]


@pytest.mark.parametrize("page", list(filter(runnable_blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, testdata, cli, capsys):
    shutil.copytree(testdata, "testdata")
    namespace = {"__name__": "__main__"}
    for kind, code in runnable_blocks(page):
        if kind == "text":  # It is what the block before it has printed.
            assert capsys.readouterr().out.endswith(code)
            continue
        if kind == "console":
            for line in re.findall(r"^\$ tfdata (.*)", code.replace("\\\n", ""), re.M):
                cli(*shlex.split(line, comments=True))
            continue
        try:
            exec(compile(code, page.name, "exec"), namespace)
        except ModuleNotFoundError as error:
            if error.name.startswith("tfdata"):
                raise
            pytest.skip(f"{error.name} is not installed")


@pytest.mark.parametrize("page", PAGES + REFERENCE, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
