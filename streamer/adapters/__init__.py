"""The modules' own I/O: the keepers of their intents, and their calls for other programs."""
