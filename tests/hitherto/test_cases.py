import json
import os
import subprocess
import sys

from tests import cases


def test_the_hard_cases_in_a_file(tmp_path):
    source, output = tmp_path / "events.jsonl", tmp_path / "scores.jsonl"
    source.write_bytes(b"\n".join(cases.LINES))
    command = ["score", source, "--model", cases.fit_model(tmp_path / "model"), "-o", output]
    subprocess.run(
        [sys.executable, "-m", "hitherto", *command], env=os.environ | {"TZ": "Asia/Tokyo"}, check=True
    )
    cases.check([json.loads(line) for line in output.read_text().splitlines()])
    (rejects,) = tmp_path.glob("*.rejects.jsonl")
    assert len(rejects.read_text().splitlines()) == len(cases.REJECTED)
