import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
TEXT = (ROOT / "README.md").read_text() + (ROOT / "docs" / "python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)
PRINTED = ["Rome", "plum", "DL", "'num_target_rows_updated': 1", "9", "19"]


@pytest.mark.parametrize(
    ("example", "printed"), list(zip(EXAMPLES, PRINTED, strict=True)), ids=PRINTED
)
def test_an_example_runs(example, printed, tmp_path):
    assert printed in subprocess.check_output(
        [sys.executable, "-c", example], cwd=tmp_path, text=True
    )
