"""The rules that docs/architecture.md gives for where things live."""

import ast
import re
from collections import Counter
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
ANYWHERE = {"aiokafka.TopicPartition", "aiokafka.errors.KafkaError", "aiokafka.errors.ConsumerStoppedError"}


@cache
def modules():
    paths = [path for top in ("hitherto", "stream_app", "training") for path in (ROOT / top).rglob("*.py")]
    names = {path: ".".join(path.resolve().relative_to(ROOT).with_suffix("").parts) for path in paths}
    return {re.sub("^training", "hitherto.training", name): path.read_text() for path, name in names.items()}


@cache
def nodes(module):
    return list(ast.walk(ast.parse(modules()[module])))


def imports():
    """Each module with every name that it imports, also inside functions and for type checking."""
    for module in modules():
        for node in nodes(module):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((module, prefix + alias.name) for alias in node.names)


def test_a_package_imports_only_those_above_it_in_the_documented_table():
    table = re.findall(
        r"^\| `((?:stream_app|hitherto)[\w.]*)`", (ROOT / "docs/architecture.md").read_text(), re.M
    )

    def rank(name):
        return next(place for place, package in enumerate(table) if f"{name}.".startswith(f"{package}."))

    ours = [(module, name) for module, name in imports() if name.startswith(("stream_app", "hitherto"))]
    assert len(ours) > 500
    assert [(module, name) for module, name in ours if rank(name) > rank(module)] == []
    beside = ("stream_app.control", "stream_app.web", "stream_app.worker")
    assert [
        pair for pair in ours if all(n.startswith(beside) for n in pair) and len({*map(rank, pair)}) > 1
    ] == []


def test_the_internals_of_aiokafka_and_faust_are_where_the_docs_say():
    homes = {
        "aiokafka": "stream_app.kafka.",
        "faust": "stream_app.worker.overrides.",
        "rocksdict": "stream_app.storage.",
    }
    strays = [
        (module, name)
        for module, name in imports()
        if not module.startswith(homes.get(name.partition(".")[0], ""))
        and name not in {*ANYWHERE, "faust.StreamT"}
    ]
    assert strays == []


def test_no_public_name_stands_for_two_classes_and_no_file_passes_300_lines():
    names = Counter(
        node.name for module in modules() for node in nodes(module) if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []
    assert [module for module, text in modules().items() if text.count("\n") > 300] == []
