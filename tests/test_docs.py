"""The manual's links lead somewhere, and so do the pages that the source names."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCE_FOLDERS = ("lakefeed", "benchmarks", "deploy", "docker")
SOURCE_SUFFIXES = (".py", ".yaml", ".yml", ".html", ".txt")
# Not after a slash, where it would be part of another site's URL.
PAGE_IN_SOURCE = re.compile(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?")


def parse(page: Path) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def links_in(page: Path) -> Iterator[str]:
    for block in parse(page):
        for token in block.children or ():
            if token.type == "link_open":
                yield str(token.attrs["href"])
            elif token.type == "image":
                yield str(token.attrs["src"])


def anchors_in(page: Path) -> Iterator[str]:
    """GitHub's anchor for each heading: lower case, no punctuation, hyphens for spaces, and repeats numbered."""
    tokens = parse(page)
    seen: Counter[str] = Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[index + 1].children or ())
            anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def resolves(link: str, page: Path) -> bool:
    """Whether a link on `page` names an existing file and heading. A link to another site is not followed."""
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return False
    if url.fragment and target.suffix == ".md":
        return unquote(url.fragment) in anchors_in(target)
    return True


def broken_links(page: Path) -> list[str]:
    return [link for link in links_in(page) if not resolves(link, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_every_page_that_the_source_names_exists():
    named = [
        (str(file.relative_to(ROOT)), link)
        for folder in SOURCE_FOLDERS
        for file in (ROOT / folder).rglob("*")
        if file.suffix in SOURCE_SUFFIXES
        for link in PAGE_IN_SOURCE.findall(file.read_text(encoding="utf-8"))
    ]
    assert named
    assert [(file, link) for file, link in named if not resolves(link, ROOT / "README.md")] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("## `init`, and more\n## Same\n## Same\n```sh\n# a comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n"
        "[a](#top) [b](other.md#init-and-more) [c](other.md#same-1) [d](https://example.com/x.md) `[e](code.md)`\n\n"
        "| [f](gone.md) | ![g](gone.png) |\n|---|---|\n| [h](#gone) | [i](other.md#a-comment) |\n"
    )
    assert broken_links(page) == ["gone.md", "gone.png", "#gone", "other.md#a-comment"]
