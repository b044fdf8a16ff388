"""The workers, and what they keep true: watches, statuses and the heartbeat."""
