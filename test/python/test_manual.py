"""The manual says what is so."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_tutorial_quotes_what_it_prints(capsys):
    exec(compile("\n".join(blocks("docs/tutorial.md", "python")), "tutorial.py", "exec"), {})
    printed = capsys.readouterr().out
    quoted = "".join(blocks("docs/tutorial.md", "mlir|text")).splitlines()
    assert len(quoted) > 15
    for line in quoted:
        assert re.search(".*".join(map(re.escape, line.strip().split("…"))), printed), line


def test_the_walks_through_the_source_quote_it():
    rows = re.findall(r"^\| `(\S+)` \|.*?`(.+?)`", (ROOT / "docs/extending.md").read_text(), re.M)
    assert len(rows) > 15
    for path, quoted in rows:
        assert quoted in (ROOT / path).read_text(), path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_doctor_tells_what_it_finds_and_what_to_install(device):
    finished = subprocess.run(
        [sys.executable, "-m", "gnnc", "doctor"], capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert re.search(rf"^  {device}(:0)? +works$", finished.stdout, re.MULTILINE)
    assert re.search(r"nvJitLink +/\S+/libnvJitLink\.so\.13$", finished.stdout, re.MULTILINE)
    assert all("install" in line for line in finished.stdout.splitlines() if "missing" in line)
