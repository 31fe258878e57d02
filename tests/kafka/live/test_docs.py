import re
import shlex
import shutil

from tests import shop
from tests.kafka.workers import ROOT, produce, read_json


def test_the_examples_of_the_live_page(broker, topics, workers, models, hitherto):
    for name, model in ("v1", models.first), ("v2", models.second), ("v3", models.other):
        shutil.copytree(model.path, f"models/{name}")
    shop.payments(500).write_csv("history.csv")
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "live.md").read_text(), re.DOTALL))
    script = script.replace("$INPUTS", re.search('INPUTS="(.*)"', script)[1])
    script = script.replace("localhost:9092", broker).replace("shop", topics.app)

    commands = [
        shlex.split(line, comments=True)[1:] for line in script.splitlines() if line.startswith("hitherto")
    ]
    assert len(commands) == 10
    for words in commands:
        if words[0] != "worker":
            hitherto(*words)
            continue
        options = [workers.folder / word if re.match(r"models|state", word) else word for word in words[1:]]
        workers.start(models.first.path, *options).wait_ready()
        produce(broker, topics["transactions"], [shop.payment(len(workers.started), at="2026-03-11")])
    for app in topics.app, f"{topics.app}2":
        assert [score["id"] for score in read_json(broker, f"{app}.scores", 2)] in (
            ["p1", "p2"],
            ["p2", "p1"],
        )
