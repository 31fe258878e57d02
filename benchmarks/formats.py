"""The drafted stream as Avro and Protobuf records, with a stand-in on loopback for the schema registry."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import fastavro
import polars as pl
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2

TEXTS = ["payment_id", "card_id", "merchant_id", "device_id", "country", "channel"]
AVRO = {
    "type": "record",
    "name": "Payment",
    "fields": [
        *({"name": name, "type": "string"} for name in TEXTS),
        {"name": "amount", "type": "double"},
        {"name": "created_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}
PROTOBUF = f"""syntax = "proto3"; import "google/protobuf/timestamp.proto";
message Payment {{ {" ".join(f"string {name} = {number};" for number, name in enumerate(TEXTS, 1))}
double amount = 7; google.protobuf.Timestamp created_at = 8; }}"""
SCHEMAS = [{"schema": json.dumps(AVRO)}, {"schema": PROTOBUF, "schemaType": "PROTOBUF"}]


def _rows(events: pl.DataFrame) -> Iterator[dict]:
    return events.with_columns(pl.col("created_at").str.to_datetime(time_zone="UTC")).iter_rows(named=True)


def avro(events: pl.DataFrame) -> list[bytes]:
    schema, payloads = fastavro.parse_schema(AVRO), []
    for row in _rows(events):
        fastavro.schemaless_writer(body := BytesIO(), schema, row)
        payloads.append(bytes(5) + body.getvalue())
    return payloads


@cache
def _payment_class() -> type:
    file = descriptor_pb2.FileDescriptorProto(name="payment.proto", syntax="proto3")
    file.dependency.append(timestamp_pb2.DESCRIPTOR.name)
    fields = file.message_type.add(name="Payment").field
    for name, kind in [*((name, "TYPE_STRING") for name in TEXTS), ("amount", "TYPE_DOUBLE")]:
        fields.add(name=name, number=len(fields) + 1, type=kind)
    fields.add(name="created_at", number=8, type="TYPE_MESSAGE", type_name=".google.protobuf.Timestamp")
    shape = (
        descriptor_pool.Default().AddSerializedFile(file.SerializeToString()).message_types_by_name["Payment"]
    )
    return message_factory.GetMessageClass(shape)


def protobuf(events: pl.DataFrame) -> list[bytes]:
    payment = _payment_class()
    return [b"\0\0\0\0\1\0" + payment(**row).SerializeToString() for row in _rows(events)]


WRITERS: dict[str, Callable[[pl.DataFrame], list[bytes]]] = {"Avro": avro, "Protobuf": protobuf}


class _Schemas(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(SCHEMAS[int(self.path.rpartition("/")[2])]).encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def registry() -> Iterator[str]:
    with HTTPServer(("127.0.0.1", 0), _Schemas) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
