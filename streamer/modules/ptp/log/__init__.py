"""Turns the daemon's log, dozens of lines a second, into a few observations."""
