"""OS version channels and seed images (Elemental): work that is done in a pod and shown in a status."""
