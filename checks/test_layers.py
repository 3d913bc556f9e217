"""Inside each crate, no folder depends on anything that depends on the folder."""

import re
from pathlib import Path

import pytest

CRATES = sorted((Path(__file__).parent.parent / "crates").iterdir())
COMMENT_OR_STRING = re.compile(r'//.*|"(?:\\.|[^"\\])*"|\'"\'')
TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ \{.*", re.DOTALL)


def code_of(file):
    return TESTS.sub("", COMMENT_OR_STRING.sub("", file.read_text()))


def first_names(tree):
    """The first part of each path in `a::b`, or in `{a::{b, c}, d}`."""
    if not tree.startswith("{"):
        return re.findall(r"^\w+", tree)
    names, depth = [], 0
    for before, name in re.findall(r"(\W*)(\w*)", tree):
        for sign in before:
            depth += {"{": 1, "}": -1}.get(sign, 0)
            if depth == 0:
                return names
        if depth == 1 and "::" not in before:
            names.append(name)
    return names


def dependencies(source):
    """For each module at the top of a crate, the others that its files name."""
    root = next(source.glob("lib.rs"), source / "main.rs")
    home = {path.stem: path.stem for path in source.iterdir() if path != root}
    for module, tree in re.findall(r"use (?:self::|crate::)?(\w+)::([^;]+);", code_of(root)):
        if home.get(module) == module:
            home = dict.fromkeys(re.findall(r"\w+", tree), module) | home
    graph = {}
    for file in source.rglob("*.rs"):
        parts = [part for part in file.relative_to(source).with_suffix("").parts if part != "mod"]
        if file == root or "tests" in parts:
            continue
        code, to_root = code_of(file), "super::" * len(parts)
        starts = (found.end() for found in re.finditer(rf"(?<![\w:])(crate::|{to_root})", code))
        named = {home.get(name) for start in starts for name in first_names(code[start:])}
        graph.setdefault(parts[0], set()).update(named - {None, parts[0]})
    return graph


def cycle_in(source):
    """A shortest way from a folder back to itself, or None."""
    graph = dependencies(source)
    for folder in sorted(name for name in graph if (source / name).is_dir()):
        ways, seen = [[folder]], set()
        for way in ways:
            named = graph.get(way[-1], set())
            if folder in named:
                return [*way, folder]
            ways.extend([*way, name] for name in sorted(named - seen))
            seen |= named
    return None


@pytest.mark.parametrize("crate", CRATES, ids=lambda crate: crate.name)
def test_no_cycle(crate):
    cycle = cycle_in(crate / "src")
    assert cycle is None, " uses ".join(cycle)


def test_a_cycle_is_found_through_an_export_of_the_root(tmp_path):
    (tmp_path / "table").mkdir()
    (tmp_path / "lib.rs").write_text("mod plan;\nmod table;\npub use plan::{Driver, Sink};\n")
    (tmp_path / "plan.rs").write_text("use super::table::Table;\n")
    (tmp_path / "table" / "mod.rs").write_text("// crate::plan\nmod rules;\n")
    assert cycle_in(tmp_path) is None

    (tmp_path / "table" / "rules.rs").write_text("use crate::{errors::{a, b}, Sink};\n")
    assert cycle_in(tmp_path) == ["table", "plan", "table"]
