"""Confluent's Python serializers, as the other end of semel's Avro and Protobuf.

peer.py write|read BROKERS REGISTRY PREFIX, in a scratch folder. Every topic's name starts with PREFIX.
"""

import importlib
import json
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from importlib.resources import files
from pathlib import Path
from uuid import UUID

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import (
    ProtobufDeserializer,
    ProtobufSerializer,
)
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc

MODE, BROKERS, URL, PREFIX = sys.argv[1:]
REGISTRY = SchemaRegistryClient({"url": URL})
BY_TOPIC = {"subject.name.strategy": topic_subject_name_strategy}


def record(name, **fields):
    listed = [
        {"name": field, "type": kind}
        | ({"default": None} if isinstance(kind, list) else {})
        for field, kind in fields.items()
    ]
    return {"type": "record", "name": name, "namespace": "shop", "fields": listed}


def logical(stored, name, **more):
    return {"type": stored, "logicalType": name, **more}


ADDRESS = record("Address", city="string")
ORDER_FIELDS = {
    "id": logical("string", "uuid"),
    "total": logical("bytes", "decimal", precision=30, scale=2),
    "at": logical("long", "timestamp-micros"),
    "day": logical("int", "date"),
    "slot": logical("int", "time-millis"),
    "state": {"type": "enum", "name": "State", "symbols": ["OPEN", "PAID"]},
    "seal": {"type": "fixed", "name": "Seal", "size": 2},
    "counts": {"type": "map", "values": "long"},
    "weights": {"type": "array", "items": "double"},
    "ref": ["null", "long", "string"],
    "to": "shop.Address",
}
FIRST = {
    "id": UUID(int=1),
    "total": Decimal("-12345678901234567890.50"),
    "at": datetime(2026, 1, 2, 3, 4, 5, 6, tzinfo=UTC),
    "day": date(1969, 12, 31),
    "slot": time(9, 30),
    "state": "PAID",
    "seal": b"\xff\x00",
    "counts": {"é": 2**63 - 1},
    "weights": [0.1, -2.0],
    "ref": 7,
    "to": {"city": "Köln"},
}
SECOND = FIRST | {
    "id": UUID(int=2),
    "total": Decimal("0.05"),
    "ref": "r",
    "coupon": "X",
}


def order_schema(**more):
    """With Address as a reference to another subject."""
    subject = f"{PREFIX}-address"
    REGISTRY.register_schema(subject, Schema(json.dumps(ADDRESS), "AVRO"))
    text = json.dumps(record("Order", **ORDER_FIELDS, **more))
    return Schema(text, "AVRO", [SchemaReference("shop.Address", subject, 1)])


def parcels():
    includes = [f"-I{Path(__file__).parent}", f"-I{files('grpc_tools') / '_proto'}"]
    sources = ["shop/place.proto", "shop/parcel.proto"]
    assert protoc.main(["protoc", *includes, "--python_out=.", *sources]) == 0
    sys.path.insert(0, ".")
    module = importlib.import_module("shop.parcel_pb2")
    full = module.Depot.Parcel(
        id=2**64 - 1,
        shift=-3,
        weight=0.1,
        seal=b"\xff\x00",
        state="SENT",
        sizes=[1, -1],
        stops={4: {"city": "Köln"}},
        sent_at={"seconds": 1767323045, "nanos": 7},
        note={"value": ""},
        cash=False,
    )
    full.extra.update({"a": [1.5, None]})
    return module.Label, [full, module.Depot.Parcel(id=2)]


def context(name, field=MessageField.VALUE):
    return SerializationContext(f"{PREFIX}-{name}", field)


def write():
    producer = Producer({"bootstrap.servers": BROKERS})
    old, new = order_schema(), order_schema(coupon=["null", "string"])
    keys = AvroSerializer(REGISTRY, '"long"', conf=BY_TOPIC)
    for number, (schema, order) in enumerate([(old, FIRST), (new, SECOND)]):
        key = keys(number + 1, context("orders", MessageField.KEY))
        values = AvroSerializer(REGISTRY, schema, conf=BY_TOPIC)
        producer.produce(f"{PREFIX}-orders", values(order, context("orders")), key)
    wider = order_schema(coupon=["null", "string"], doubled=ORDER_FIELDS["total"])
    REGISTRY.register_schema(f"{PREFIX}-orders-out-value", wider)
    REGISTRY.register_schema(f"{PREFIX}-orders-out-key", Schema('"string"', "AVRO"))
    label, messages = parcels()
    keys = ProtobufSerializer(label, REGISTRY, BY_TOPIC)
    values = ProtobufSerializer(type(messages[0]), REGISTRY, BY_TOPIC)
    for parcel in messages:
        key = keys(label(code="L"), context("parcels", MessageField.KEY))
        producer.produce(f"{PREFIX}-parcels", values(parcel, context("parcels")), key)
    assert producer.flush(120) == 0


def consume(name):
    settings = {"bootstrap.servers": BROKERS, "group.id": PREFIX}
    consumer = Consumer(settings | {"enable.partition.eof": True})
    consumer.assign([TopicPartition(f"{PREFIX}-{name}", 0, 0)])
    while not (message := consumer.poll(120)).error():
        yield message
    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()


def read():
    avro = AvroDeserializer(REGISTRY, conf=BY_TOPIC)
    found = [
        (
            avro(message.key(), context("orders-out", MessageField.KEY)),
            avro(message.value(), context("orders-out")),
        )
        for message in consume("orders-out")
    ]
    wanted = [
        ("Köln", {"coupon": None} | order | {"doubled": order["total"] * 2})
        for order in (FIRST, SECOND)
    ]
    assert found == wanted, found
    _, wanted = parcels()
    for parcel in wanted:
        parcel.shift -= 1
    protobuf = ProtobufDeserializer(type(wanted[0]), BY_TOPIC)
    found = [
        protobuf(message.value(), context("parcels-out"))
        for message in consume("parcels-out")
    ]
    assert found == wanted, found


{"write": write, "read": read}[MODE]()
