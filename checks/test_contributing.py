"""The code that CONTRIBUTING.md shows is the code in the repository."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXCERPTS = re.findall(r"```rust\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL)


def without_spaces(code):
    return "".join(code.split())


@pytest.mark.parametrize("excerpt", EXCERPTS, ids=lambda excerpt: excerpt.split()[1])
def test_excerpt_is_in_the_file_that_it_names(excerpt):
    heading, code = excerpt.split("\n", 1)
    source = without_spaces((ROOT / heading.removeprefix("// ")).read_text())
    for piece in code.split("// ..."):
        assert without_spaces(piece) in source
