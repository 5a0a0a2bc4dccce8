#!/usr/bin/env python3
"""Holds the libraries to the public items that are listed beside this file.

It reads the pages of `cargo doc`, which needs only stable Rust and leaves hidden items out.
With --update it adds what is new to the lists. It never takes a line away, nor adds a type that
cannot grow: either is a decision to make by hand.
"""

import html
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
CRATES = ["hubsim_client", "hubsim_emulator", "hubsim_scenarios", "hubsim_testcontainers"]
CLOSED = "cannot grow"
# The rest of the automatic traits come and go with Rust's releases.
AUTOMATIC = {"Send", "Sync"}
UNPROMISED = {"ComposeSchema", "ToSchema", "StructuralPartialEq"}


def plain(markup: str) -> str:
    """The text of a declaration on one line, however rustdoc wrapped it."""
    markup = re.sub(r'<div class="code-attribute">.*?</div>', "", markup).replace("<div", " <div")
    text = " ".join(html.unescape(re.sub(r"<[^>]*>|ⓘ", "", markup)).split())
    return text.replace("( ", "(").replace(", )", ")").removeprefix("pub ").rstrip(",")


def section(page: str, name: str) -> str:
    found = re.search(
        rf'<h2 id="{name}".*?(?=<h2 id="[^"]*" class="[^"]*section-header|\Z)', page, re.S
    )
    return found[0] if found else ""


def headings(markup: str, level: int) -> list[str]:
    return re.findall(rf'<h{level} class="code-header">(.*?)</h{level}>', markup, re.S)


def traits(item: str, markup: str) -> set[str]:
    pattern = re.compile(rf"impl(?:<.*?>)? (.+?) for {item}\b")
    found = (pattern.match(plain(one)) for one in headings(markup, 3))
    return {one[1] for one in found if one}


def members(item: str, kind: str, page: str) -> Iterator[str]:
    """One line for each thing that a user's code can rely on."""
    declaration = page.split('item-decl">', 1)[1].split("</pre>", 1)[0]
    yield plain(declaration) if kind in ("fn", "type", "constant", "macro") else kind
    is_open = (
        "#[non_exhaustive]" in declaration.split("pub ", 1)[0] or "private fields" in declaration
    )
    if kind in ("struct", "enum") and not is_open:
        yield CLOSED
    for field in re.findall(r'id="structfield\..*?<code>(.*?)</code>', page, re.S):
        yield plain(field)
    variants = section(page, "variants")
    for variant in headings(variants, 3):
        name = plain(variant)
        fields = re.findall(
            rf'id="variant\.{re.escape(name)}\.field\..*?<code>(.*?)</code>', variants, re.S
        )
        yield name
        yield from (f"{name}.{plain(field)}" for field in fields)
        if fields and "#[non_exhaustive]" not in variant:
            yield f"{name} {CLOSED}"
    for name in ("implementations", "provided-methods"):
        yield from map(plain, headings(section(page, name), 4))
    for name in ("required-methods", "required-associated-types", "required-associated-consts"):
        yield from (f"required {plain(one)}" for one in headings(section(page, name), 4))
    implemented = traits(item, section(page, "trait-implementations")) - UNPROMISED
    implemented |= traits(item, section(page, "synthetic-implementations")) & AUTOMATIC
    yield from (f"impl {name}" for name in implemented)


def surface(pages: Path) -> set[str]:
    index = (pages / "all.html").read_text().split("<main", 1)[1]
    items = re.findall(r'<li><a href="((?:\w+/)*(\w+)\.\w+\.html)">(.*?)</a>', index)
    return {
        f"{plain(name)}: {member}"
        for link, kind, name in items
        for member in members(plain(name), kind, (pages / link).read_text())
    }


def read(listing: Path) -> set[str]:
    """A type's traits share a line, and are compared one by one."""
    lines = set()
    for line in listing.read_text().splitlines():
        item, impl, names = line.partition(": impl ")
        is_traits = impl and " " not in item
        lines |= {item + impl + name for name in names.split(" + ")} if is_traits else {line}
    return lines


def write(listing: Path, lines: set[str]) -> None:
    merged: list[str] = []
    for line in sorted(lines):
        item, member = line.split(": ", 1)
        if member.startswith("impl ") and merged and merged[-1].startswith(f"{item}: impl "):
            merged[-1] += " + " + member.removeprefix("impl ")
        else:
            merged.append(line)
    listing.write_text("".join(line + "\n" for line in merged))


def breaks(listed: set[str], found: set[str]) -> Iterator[str]:
    yield from (f"gone or changed: {line}" for line in sorted(listed - found))
    for line in sorted(found - listed):
        item, member = line.split(": ", 1)
        if member.endswith(CLOSED):
            yield f"needs #[non_exhaustive]: {line}"
        elif member.startswith("required ") and f"{item}: trait" in listed:
            yield f"needs a default: {line}"


def document() -> Path:
    def cargo(*arguments: str) -> bytes:
        return subprocess.check_output(["cargo", *arguments], cwd=HERE)

    # With the examples, dependencies have the features that clippy has already built them with.
    cargo("doc", "--quiet", "--workspace", "--no-deps", "--all-features", "--lib", "--examples")
    metadata = json.loads(cargo("metadata", "--no-deps", "--format-version=1"))
    return Path(metadata["target_directory"]) / "doc"


def main() -> None:
    if sys.argv[1:] not in ([], ["--update"]):
        sys.exit("usage: check.py [--update]")
    pages, problems = document(), []
    for crate in CRATES:
        listing = HERE / f"{crate}.txt"
        listed, found = read(listing), surface(pages / crate)
        own = list(breaks(listed, found))
        if not own and sys.argv[1:]:
            write(listing, found)
        elif not own:
            own = [
                f"new; if users need it, list it with --update: {line}"
                for line in sorted(found - listed)
            ]
        problems += [f"{crate}: {problem}" for problem in own]
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
