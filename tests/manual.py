"""The manual's pages, taken apart into their examples, links and headings."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.path.read_text(encoding="utf-8"))

    def _inline(self, *kinds):
        return [child for token in self._tokens for child in token.children or () if child.type in kinds]

    def blocks(self, *languages):
        return [token.content for token in self._tokens if token.type == "fence" and token.info in languages]

    @property
    def shell_lines(self):
        lines = "".join(self.blocks("sh", "bash", "console")).replace("\\\n", " ").splitlines()
        return [line.removeprefix("$ ") for line in lines]

    @property
    def code_spans(self):
        return [token.content for token in self._inline("code_inline")]

    @property
    def links(self):
        return [token.attrs.get("href") or token.attrs["src"] for token in self._inline("link_open", "image")]

    @property
    def anchors(self):
        """As GitHub makes them."""
        titles = [self._tokens[at + 1].content for at, token in enumerate(self._tokens) if token.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


PAGES = [Page(path) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])]
