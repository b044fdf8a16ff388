"""The Kubernetes API, as raw JSON: requests, watches and logs."""
