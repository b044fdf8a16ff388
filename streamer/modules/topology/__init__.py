"""Whether the cluster is highly available, where it can tell."""
