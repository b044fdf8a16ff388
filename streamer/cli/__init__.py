"""The command line: one file a command, each with a click object named `command`."""
