"""Writes and reads records with Confluent's own serializers.

Reads one JSON job from standard input and prints one JSON result. A failure goes to standard
error, with an exit status that is not 0. The fields of a job are those of `Job`.

`write` produces to partition 0 and prints `{"count": N}`. `read` starts at the beginning of
partition 0 and prints `{"keys": [...], "values": [...]}`. Null is a tombstone, or no key.

Protobuf values are proto3 JSON with the proto's field names, and without default values.
Avro values are plain JSON, with no wrapper around a union's branch. Timestamps, dates and times
are ISO 8601 text (Z for UTC; 0, 3 or 6 decimals), decimals and UUIDs are text, and bytes base64.
"""

import base64
import importlib
import json
import subprocess
import sys
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime
from datetime import time as time_of_day
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, cast

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    dual_schema_id_deserializer,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
)
from confluent_kafka.schema_registry._sync.protobuf import _resolve_named_schema
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.common.protobuf import _init_pool, _str_to_proto
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import (
    ProtobufDeserializer,
    ProtobufSerializer,
)
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext
from fastavro import parse_schema
from google.protobuf import descriptor_pool, json_format, message_factory

TIMEOUT_SECONDS = 60

# A serializer or a deserializer, with JSON on one side and bytes on the other.
Codec = Callable[[Any, SerializationContext], Any]


@dataclass
class Job:
    action: Literal["write", "read"]
    brokers: str
    registry: str
    topic: str
    format: Literal["avro", "protobuf", "json"]
    # `read` fails on a record with the other framing. Without it, `write` uses the prefix.
    framing: Literal["prefix", "header"] | None = None
    # `read` without one uses each record's own.
    schema: str | None = None
    # For Avro and JSON Schema. They must be registered already.
    references: list[dict[str, Any]] | None = None
    # For Protobuf: texts by file name. The serializer registers them itself.
    imports: dict[str, str] | None = None
    # The full name of a Protobuf message. The default is the first of the file.
    message: str | None = None
    # Avro. Without it, keys are UTF-8 text.
    key_schema: str | None = None
    values: list[Any] = field(default_factory=list)
    keys: list[Any] | None = None
    count: int = 0

    def value_schema(self) -> Schema:
        references = [
            SchemaReference(**reference) for reference in self.references or []
        ]
        return Schema(self.schema, self.format.upper(), references)


def write(job: Job, registry: SchemaRegistryClient) -> dict[str, Any]:
    in_header = job.framing == "header"
    framer = header_schema_id_serializer if in_header else prefix_schema_id_serializer
    settings = {"schema.id.serializer": framer}
    write_value = value_writer(job, registry, settings)
    write_key: Codec = (
        avro_writer(Schema(job.key_schema, "AVRO"), registry, settings)
        if job.key_schema
        else lambda key, _: key.encode()
    )

    producer = Producer({"bootstrap.servers": job.brokers, "enable.idempotence": True})
    outcomes: list[Any] = []
    for key, value in zip(
        job.keys or [None] * len(job.values), job.values, strict=True
    ):
        headers: list[Any] = []
        producer.produce(
            job.topic,
            partition=0,
            key=apply(
                write_key,
                key,
                SerializationContext(job.topic, MessageField.KEY, headers),
            ),
            value=apply(
                write_value,
                value,
                SerializationContext(job.topic, MessageField.VALUE, headers),
            ),
            headers=headers,
            on_delivery=lambda error, _: outcomes.append(error),
        )
    if producer.flush(TIMEOUT_SECONDS):
        raise TimeoutError(
            f"only {len(outcomes)} of {len(job.values)} records were delivered"
        )
    for error in filter(None, outcomes):
        raise KafkaException(error)
    return {"count": len(outcomes)}


def read(job: Job, registry: SchemaRegistryClient) -> dict[str, Any]:
    def unframe(data: bytes, context: SerializationContext, schema_id: SchemaId) -> Any:
        payload = dual_schema_id_deserializer(data, context, schema_id)
        found = "prefix" if schema_id.guid is None else "header"
        if job.framing not in (None, found):
            raise ValueError(
                f"expected the {job.framing} framing, but found the {found}"
            )
        return payload

    settings = {"schema.id.deserializer": unframe}
    read_value = value_reader(job, registry, settings)
    read_key: Codec = (
        avro_reader(Schema(job.key_schema, "AVRO"), registry, settings)
        if job.key_schema
        else lambda key, _: key.decode()
    )

    consumer = Consumer(
        {
            "bootstrap.servers": job.brokers,
            "group.id": "oracle",
            "enable.auto.commit": False,
        }
    )
    consumer.assign([TopicPartition(job.topic, 0, OFFSET_BEGINNING)])
    keys: list[Any] = []
    values: list[Any] = []
    deadline = time.monotonic() + TIMEOUT_SECONDS
    try:
        while len(values) < job.count:
            record = consumer.poll(max(deadline - time.monotonic(), 0))
            if record is None:
                raise TimeoutError(f"only {len(values)} of {job.count} records came")
            if record.error():
                raise KafkaException(record.error())
            context = SerializationContext(
                job.topic, MessageField.KEY, record.headers()
            )
            keys.append(apply(read_key, record.key(), context))
            context = SerializationContext(
                job.topic, MessageField.VALUE, record.headers()
            )
            values.append(apply(read_value, record.value(), context))
    finally:
        consumer.close()
    return {"keys": keys, "values": values}


def apply(codec: Codec, item: Any, context: SerializationContext) -> Any:
    return None if item is None else codec(item, context)


def value_writer(
    job: Job, registry: SchemaRegistryClient, settings: dict[str, Any]
) -> Codec:
    if job.format == "avro":
        return avro_writer(job.value_schema(), registry, settings)
    if job.format == "json":
        return cast(Codec, JSONSerializer(job.value_schema(), registry, conf=settings))
    message = compile_message(job)
    serialize = ProtobufSerializer(message, registry, settings)
    return lambda value, context: serialize(
        json_format.ParseDict(value, message()), context
    )


def value_reader(
    job: Job, registry: SchemaRegistryClient, settings: dict[str, Any]
) -> Codec:
    schema = job.value_schema() if job.schema else None
    if job.format == "avro":
        return avro_reader(schema, registry, settings)
    if job.format == "json":
        return cast(Codec, JSONDeserializer(schema, None, registry, settings))
    compiled = compile_message(job) if schema else None

    def read_protobuf(data: bytes, context: SerializationContext) -> Any:
        # Even beside a reader's schema, since the deserializer itself lets wrong indexes pass.
        written = written_message(data, context, registry)
        message = compiled or written
        name = written.DESCRIPTOR.full_name
        if job.message not in (None, name):
            raise ValueError(
                f"expected {job.message}, but the message indexes lead to {name}"
            )
        value: Any = ProtobufDeserializer(message, settings, registry)(data, context)
        return json_format.MessageToDict(value, preserving_proto_field_name=True)

    return read_protobuf


def compile_message(job: Job) -> Any:
    """Generates and imports a module, so that the serializer sees what a user's would."""
    if job.schema is None:
        raise ValueError("the job has no schema")
    files = {**(job.imports or {}), "oracle.proto": job.schema}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            path = Path(folder, name).resolve()
            if not path.is_relative_to(Path(folder).resolve()):
                raise ValueError(f"the import {name!r} leaves its folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        # The installed packages have google/type/.
        includes = ["-I.", f"-I{sysconfig.get_path('purelib')}"]
        protoc = [
            sys.executable,
            "-m",
            "grpc_tools.protoc",
            *includes,
            "--python_out=.",
            *files,
        ]
        subprocess.run(protoc, cwd=folder, check=True, timeout=TIMEOUT_SECONDS)
        sys.path.insert(0, folder)
        file = importlib.import_module("oracle_pb2").DESCRIPTOR
        sys.path.remove(folder)
    if job.message is None:
        return message_factory.GetMessageClass(
            next(iter(file.message_types_by_name.values()))
        )
    return message_factory.GetMessageClass(file.pool.FindMessageTypeByName(job.message))


def written_message(
    data: bytes, context: SerializationContext, registry: SchemaRegistryClient
) -> Any:
    """The class of the message that a record's framing names."""
    framing = SchemaId("PROTOBUF")
    dual_schema_id_deserializer(data, context, framing)
    if framing.id is None:
        schema = registry.get_schema_by_guid(str(framing.guid), fmt="serialized")
    else:
        schema = registry.get_schema(framing.id, fmt="serialized")
    pool = descriptor_pool.DescriptorPool()
    _init_pool(pool)
    _resolve_named_schema(schema, registry, pool)
    file = _str_to_proto("default", schema.schema_str or "")
    pool.Add(file)
    names, messages = [file.package], file.message_type
    for index in framing.message_indexes or []:
        names.append(messages[index].name)
        messages = messages[index].nested_type
    return message_factory.GetMessageClass(
        pool.FindMessageTypeByName(".".join(names).lstrip("."))
    )


def avro_writer(
    schema: Schema, registry: SchemaRegistryClient, settings: dict[str, Any]
) -> Codec:
    names: dict[str, Any] = {}

    def parse(schema: Schema) -> Any:
        for to in schema.references or []:
            if to.name not in names:
                parse(
                    registry.get_version(str(to.subject), to.version or "latest").schema
                )
        return parse_schema(json.loads(schema.schema_str or ""), names)

    parsed = parse(schema)
    # The serializer takes a bare primitive, such as "string", only as text.
    given = schema if schema.references else schema.schema_str
    serialize = AvroSerializer(registry, given, conf=settings)
    return lambda value, context: serialize(to_avro(value, parsed, names), context)


def avro_reader(
    schema: Schema | None, registry: SchemaRegistryClient, settings: dict[str, Any]
) -> Codec:
    deserialize = AvroDeserializer(registry, schema, conf=settings)
    return lambda data, context: from_avro(deserialize(data, context))


FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "date": date.fromisoformat,
    "decimal": Decimal,
    "local-timestamp-micros": datetime.fromisoformat,
    "local-timestamp-millis": datetime.fromisoformat,
    "time-micros": time_of_day.fromisoformat,
    "time-millis": time_of_day.fromisoformat,
    "timestamp-micros": datetime.fromisoformat,
    "timestamp-millis": datetime.fromisoformat,
    "uuid": uuid.UUID,
}


def to_avro(value: Any, schema: Any, names: dict[str, Any]) -> Any:
    """Turns JSON into what fastavro writes. A union takes the first branch that fits."""
    if isinstance(schema, list):
        for branch in schema:
            try:
                return to_avro(value, branch, names)
            except (ValueError, ArithmeticError):
                continue
        raise ValueError(f"no branch of {schema} fits {value!r}")
    if isinstance(schema, str):
        schema = names.get(schema, {"type": schema})

    match schema["type"], value:
        case _, str() if schema.get("logicalType") in FROM_TEXT:
            return FROM_TEXT[schema["logicalType"]](value)
        case "bytes" | "fixed", str():
            return base64.b64decode(value, validate=True)
        case "array", list():
            return [to_avro(item, schema["items"], names) for item in value]
        case "map", dict():
            return {
                key: to_avro(item, schema["values"], names)
                for key, item in value.items()
            }
        case "record", dict() if value.keys() <= {
            each["name"] for each in schema["fields"]
        }:
            types = {each["name"]: each["type"] for each in schema["fields"]}
            return {
                name: to_avro(item, types[name], names) for name, item in value.items()
            }
        case "enum", str() if value in schema["symbols"]:
            return value
        case (
            ("null", None)
            | ("boolean", bool())
            | ("int" | "long", int())
            | ("float" | "double", int() | float())
            | ("string", str())
        ):
            return value
    raise ValueError(f"{value!r} is not of the type {schema}")


def from_avro(value: Any) -> Any:
    match value:
        case dict():
            return {key: from_avro(item) for key, item in value.items()}
        case list():
            return [from_avro(item) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
        case datetime() | time_of_day():
            in_millis = value.microsecond and not value.microsecond % 1000
            text = value.isoformat(timespec="milliseconds" if in_millis else "auto")
            return text.replace("+00:00", "Z")
        case date() | uuid.UUID():
            return str(value)
        case Decimal():
            return f"{value:f}"
    return value


def main() -> None:
    job = Job(**json.loads(sys.stdin.buffer.read()))
    if job.format not in ("avro", "protobuf", "json"):
        raise ValueError(f"unknown format {job.format!r}")
    if job.framing not in (None, "prefix", "header"):
        raise ValueError(f"unknown framing {job.framing!r}")
    action = {"write": write, "read": read}[job.action]
    print(
        json.dumps(
            action(job, SchemaRegistryClient({"url": job.registry})), allow_nan=False
        )
    )


if __name__ == "__main__":
    main()
