"""`streamer demo`: plays a simulated story or a real log to a stack, and shows what streamer makes of it."""
