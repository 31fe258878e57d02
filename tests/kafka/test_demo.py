import re
import signal
import subprocess
import sys
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import pytest

DEMO = [sys.executable, "-m", "hitherto", "demo", "--rows", "20000"]
fetch = build_opener(ProxyHandler({})).open


def results(output):
    return output[output.index("Top alerts") : output.index("Next")]


def test_kafka_gives_the_embedded_results_and_leads_to_the_console(broker, tmp_path):
    embedded = subprocess.check_output([*DEMO, "--folder", tmp_path / "embedded"], text=True)
    command = [*DEMO, "--folder", tmp_path / "kafka", "--broker", broker, "--stay", "60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            output = ""
            while "console:" not in output and (line := demo.stdout.readline()):
                output += line
            assert results(output) == results(embedded)
            url = re.search(r"http://127\.0\.0\.1:\d+/", output)[0]
            assert fetch(url).headers.get_content_type() == "text/html"
            assert fetch(url + "ready").status == 200
        finally:
            demo.send_signal(signal.SIGTERM)
    with pytest.raises(URLError):
        fetch(url)
