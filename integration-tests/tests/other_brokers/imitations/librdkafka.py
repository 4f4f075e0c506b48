"""Runs librdkafka's mock cluster on loopback. Prints its addresses, and ends with its standard input."""

import sys

from confluent_kafka import Producer

host = Producer({"test.mock.num.brokers": 3, "log_level": 4})
brokers = host.list_topics(timeout=60).brokers.values()
print(",".join(f"{broker.host}:{broker.port}" for broker in brokers), flush=True)
sys.stdin.read()
