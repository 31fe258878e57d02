"""Avro, Protobuf and JSON Schema from confluent-kafka's serializers, through a real schema registry."""

import asyncio
import json
import subprocess
import sys
from decimal import Decimal
from importlib import import_module
from itertools import count

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from stream_app.control.status import status_of
from stream_app.errors import InputError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.local_broker import HOST, free_port
from stream_app.kafka.registry import RegistryDown, as_json
from tests import shop
from tests.kafka import schema_registry
from tests.kafka.live_app import layout_of, verified
from tests.kafka.test_security import PASSWORD, keys
from tests.kafka.workers import create_topic, produce, read_json, wait_for
from tests.web_client import call

__all__ = ["keys"]

PAYMENTS = shop.payments(300).drop("fraud").to_dicts()
PAYMENTS[5]["amount"] = PAYMENTS[205]["amount"] = 0.0
SPEC = shop.SPEC + '[input.columns]\ncustomer = "payer.customer"'
_subjects = count()


@pytest.fixture(scope="module")
def registry():
    with schema_registry.registry() as port:
        yield port


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return shop.fit_model(tmp_path_factory.mktemp("models") / "shop", SPEC)


def client_of(port):
    return SchemaRegistryClient({"url": f"http://{HOST}:{port}{schema_registry.API}"})


def nested(payment, version):
    """The first version has no channel."""
    return payment | {
        "payer": {"customer": payment["customer"]},
        "channel": payment["channel"] if version else None,
    }


def context():
    return SerializationContext(f"payments-{next(_subjects)}", MessageField.VALUE)


def avro(client, version, _):
    payer = {"type": "record", "name": "Payer", "fields": [{"name": "customer", "type": "string"}]}
    client.register_schema("payer", Schema(json.dumps(payer), "AVRO"))
    fields = {"id": "string", "at": {"type": "long", "logicalType": "timestamp-millis"}, "payer": "Payer"}
    fields |= {
        "merchant": "string",
        "amount": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    }
    fields |= (
        {"channel": ["null", {"type": "enum", "name": "Way", "symbols": ["web", "shop", "phone"]}]}
        if version
        else {}
    )
    record = {
        "type": "record",
        "name": "Payment",
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }
    write, where = (
        AvroSerializer(client, Schema(json.dumps(record), "AVRO", [SchemaReference("Payer", "payer", 1)])),
        context(),
    )
    return lambda payment: write(
        nested(payment, version) | {"amount": Decimal(str(payment["amount"]))}, where
    )


def protobuf(client, version, folder):
    (folder / "payer.proto").write_text(
        'syntax = "proto3"; package shop; message Payer { string customer = 1; }'
    )
    (folder / f"payment{version}.proto").write_text(f"""syntax = "proto3"; package shop.v{version};
        import "payer.proto"; import "google/protobuf/timestamp.proto";
        {"message Unused {} enum Way { web = 0; shop = 1; phone = 2; }" * version}
        message Payment {{
            string id = 1; google.protobuf.Timestamp at = 2; .shop.Payer payer = 3; string merchant = 4;
            double amount = 5; {"Way channel = 6;" * version}
        }}""")
    protoc = [
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        "-I.",
        "--python_out=.",
        "payer.proto",
        f"payment{version}.proto",
    ]
    subprocess.run(protoc, cwd=folder, check=True)
    kind = import_module(f"payment{version}_pb2").Payment
    write, where = ProtobufSerializer(kind, client), context()
    return lambda p: write(
        kind(**{n: v for n, v in nested(p, version).items() if v is not None and n != "customer"}), where
    )


def json_schema(client, version, _):
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"Payment{version}",
        "type": "object",
    }
    write, where = JSONSerializer(json.dumps(schema), client), context()
    return lambda payment: write(nested(payment, version) | {"at": payment["at"].isoformat()}, where)


@pytest.mark.parametrize("writer", [avro, protobuf, json_schema])
def test_a_format_scores_as_json_does_across_a_new_schema_and_an_outage(
    writer, registry, model, keys, broker, topics, workers, tmp_path, monkeypatch
):
    import hitherto

    monkeypatch.syspath_prepend(tmp_path)
    old, new = (writer(client_of(registry), version, tmp_path) for version in (0, 1))
    plain = [json.dumps(nested(p, row >= 100), default=str).encode() for row, p in enumerate(PAYMENTS)]
    with hitherto.Stream(model) as stream:
        expected = list(map(json.loads, stream.score_json(plain)))

    port, topic = free_port(), topics["transactions"]
    options = [
        "--schema-registry",
        f"https://{HOST}:{port}{schema_registry.API}",
        "--schema-registry-username",
        "ann",
    ]
    options += [
        "--schema-registry-password-file",
        keys / "password",
        "--schema-registry-ca",
        keys / "broker.crt",
    ]
    with schema_registry.door(registry, keys / "broker.pem", "ann", PASSWORD, port):
        worker = workers.start(model.path, *options, "--stall-timeout", 4).wait_ready()
        produce(broker, topic, list(map(old, PAYMENTS[:50])))
        read_json(broker, topics["scores"], 50)
    produce(broker, topic, list(map(old, PAYMENTS[50:100])))
    read_json(broker, topics["scores"], 100)  # their schema is known

    produce(
        broker,
        topic,
        [*map(new, PAYMENTS[100:250]), *plain[250:], b"\0\0\0\x30\x39abc", new(PAYMENTS[0])[:9]],
    )
    assert "Connection refused" in worker.wait_logged("input is waiting for the schema registry")["reason"]
    wait_for(lambda: call(f"http://{HOST}:{worker.port}/ready").status == 503, "the worker to say so")
    assert asyncio.run(status_of(layout_of(broker, topics.app))).codes == ["registry_unreachable"]
    assert (len(read_json(broker, topics["scores"])), read_json(broker, topics["rejects"])) == (100, [])

    with schema_registry.door(registry, keys / "broker.pem", "ann", PASSWORD, port):
        scores, rejects = read_json(broker, topics["scores"], 300), read_json(broker, topics["rejects"], 2)
    assert [score | {"source": None} for score in scores] == expected
    assert [one["cause"] for one in rejects] == [
        "unknown_schema",
        "not_json" if writer is json_schema else "bad_encoding",
    ]
    assert verified(broker, topics.app, model.path).passed and PASSWORD not in worker.log


def test_without_a_registry_a_framed_record_names_the_option(registry, model, broker, topics, workers):
    create_topic(broker, topics["transactions"])
    produce(broker, topics["transactions"], [avro(client_of(registry), 0, None)(PAYMENTS[0])])
    workers.start(model.path)
    (reject,) = read_json(broker, topics["rejects"], 1)
    assert "--schema-registry" in reject["reason"] and reject["cause"] == "unknown_schema"


def test_a_wrong_path_password_or_certificate_is_an_outage_and_not_an_unknown_schema(registry, keys):
    with schema_registry.door(registry, keys / "broker.pem", "ann", PASSWORD, 0) as port:
        right = {
            "schema_registry": f"https://{HOST}:{port}{schema_registry.API}",
            "schema_registry_ca": keys / "broker.crt",
        }
        right |= {"schema_registry_username": "ann", "schema_registry_password": PASSWORD}
        for wrong, cause in [
            ({"schema_registry": f"https://{HOST}:{port}/apis/elsewhere"}, "status 404.*check the URL"),
            ({"schema_registry_password": "wrong"}, "status 401.*its password"),
            ({"schema_registry_ca": None}, "certificate is not trusted"),
        ]:
            with pytest.raises(RegistryDown, match=cause):
                asyncio.run(as_json(Cluster(f"{HOST}:1", **right | wrong), [b"\0\0\0\0\1body"]))
    with pytest.raises(InputError, match="must not hold a user"):
        Cluster(f"{HOST}:1", schema_registry=f"https://ann:secret@{HOST}")
