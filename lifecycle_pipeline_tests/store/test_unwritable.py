import shutil
import subprocess
import sys

import pytest

PRIVATELY = ["unshare", "--user", "--map-root-user", "--mount"]


@pytest.mark.server
def test_a_full_or_read_only_store_can_be_read_and_a_full_one_freed(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*PRIVATELY, "true"]).returncode:
        pytest.skip("this system gives no private mount namespace")
    (disk := tmp_path / "disk").mkdir()
    line = [*PRIVATELY, sys.executable, "-m", "lifecycle_pipeline_tests.store.unwritable", disk, tmp_path]
    assert subprocess.run(line).returncode == 0
