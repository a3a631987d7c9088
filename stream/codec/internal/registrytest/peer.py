"""Encodes or decodes standard input with Confluent's client. A Protobuf value is a google.protobuf.Timestamp."""
import json
import sys

from confluent_kafka import avro
from confluent_kafka.schema_registry import SchemaRegistryClient, json_schema, protobuf
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.timestamp_pb2 import Timestamp

url, action, kind, schema = sys.argv[1:]
client = SchemaRegistryClient({"url": url})
context = SerializationContext("peer", MessageField.VALUE)


def avro_serializer():
    return avro.MessageSerializer(avro.CachedSchemaRegistryClient({"url": url}))


def encode(value):
    if kind == "avro":
        return avro_serializer().encode_record_with_schema("peer", avro.loads(schema), value)
    if kind == "json":
        return json_schema.JSONSerializer(schema, client)(value, context)
    return protobuf.ProtobufSerializer(Timestamp, client)(Timestamp(**value), context)


def decode(data):
    if kind == "avro":
        return avro_serializer().decode_message(data)
    if kind == "json":
        return json_schema.JSONDeserializer(schema)(data, context)
    message = protobuf.ProtobufDeserializer(Timestamp)(data, context)
    return {"seconds": message.seconds, "nanos": message.nanos}


given = sys.stdin.buffer.read()
if action == "encode":
    sys.stdout.buffer.write(encode(json.loads(given)))
else:
    sys.stdout.buffer.write(json.dumps(decode(given), ensure_ascii=False, separators=(",", ":")).encode())
