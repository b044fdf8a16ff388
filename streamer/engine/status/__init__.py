"""Makes the cluster show committed conditions, on their subject or in a ConditionReport."""
