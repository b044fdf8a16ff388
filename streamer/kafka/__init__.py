"""Kafka: topics, record formats, transactions and restores."""
