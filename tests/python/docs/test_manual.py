"""The docs' code compiles and runs, their commands exist, and their links lead somewhere."""

import os
import re
import shlex
import sys

import pytest
import typer.main

from rankscope.cli.main import app
from support.toolchain import ROOT, call, vendor_flags

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)


def blocks(*languages):
    return [
        pytest.param(found[2], id=f"{page.stem}-{number}")
        for page in PAGES
        for number, found in enumerate(FENCED.finditer(page.read_text()), 1)
        if found[1] in languages
    ]


@pytest.mark.parametrize("code", blocks("cpp"))
def test_cpp(code, build_dir, tmp_path, cli):
    flags = vendor_flags(build_dir, code)
    if flags is None:
        pytest.skip("the vendor's headers are not installed")
    command = ["g++", "-std=c++17", "-Wall", "-Werror", f"-I{ROOT}/include", *flags, "-xc++", "-"]
    if flags or "int main" not in code:
        call(*command, "-fsyntax-only", input=code)
        return
    libraries = build_dir / "lib"
    link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lrankscope", "-pthread"]
    call(*command, *link, "-o", tmp_path / "snippet", input=code)
    status, _, errors = cli("run", "--out", tmp_path / "run", "--", tmp_path / "snippet")
    assert status == 0, errors


@pytest.mark.parametrize("code", blocks("python"))
def test_python(code, build_dir, program, tmp_path, cli):
    assert cli("run", "--out", tmp_path / "my-run", "--", program("example_scopes"))[0] == 0
    path = f"{build_dir / 'bin'}:{os.environ['PATH']}"
    assert call(sys.executable, "-c", code, cwd=tmp_path, env={"PATH": path})


@pytest.mark.parametrize("code", blocks("sh", "console"))
def test_commands_are_valid_shell_with_flags_that_exist(code):
    if code.startswith("$ "):
        code = "\n".join(re.findall(r"^\$ (.*)", code, re.M))
    call("bash", "-n", input=code)
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"(?:^| )rankscope (\w+)(.*)", code.replace("\\\n", " "), re.M):
        words = shlex.split(rest, comments=True)
        own = words[: words.index("--")] if "--" in words else words
        known = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert {word.split("=")[0] for word in own if word.startswith("--")} <= known


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCED.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []


def test_every_reason_for_a_drop_has_its_remedy():
    reasons = re.findall(r"X\(k\w+, (\w+)\)", (ROOT / "src/record/drops.h").read_text())
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/data-loss.md").read_text(), re.M)
    assert "ring_full" in reasons
    assert set(reasons) <= set(listed)
