"""Each recipe in the manual is run as it is written, and ends with the output that the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lifecycle_pipeline_tests.support import PROJECT

RECIPES = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", (PROJECT / "docs/recipes.md").read_text(), re.S | re.M))


@pytest.mark.server
@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_gives_what_it_shows(title, tmp_path):
    script, shown = (re.search(rf"^```{kind}\n(.*?)^```", RECIPES[title], re.S | re.M)[1] for kind in ("sh", "text"))
    env = {name: value for name, value in os.environ.items() if name != "LIFECYCLE_HOME"}
    env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}", "PYTHONPATH": str(PROJECT)}
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith(shown)
