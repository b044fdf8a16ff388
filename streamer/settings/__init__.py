"""Settings, from flags, `STREAMER_*` variables and one config file, in that order."""
