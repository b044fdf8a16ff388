"""The local stack: a real control plane and a real Kafka broker on loopback, a stand-in node, the demo."""
