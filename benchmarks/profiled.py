"""`python -m benchmarks.profiled FILE run ...` is streamer, with cProfile switched on and off by SIGUSR2."""

import cProfile
import signal
import sys

from streamer.cli.main import main

if __name__ == "__main__":
    profile, file, running = cProfile.Profile(), sys.argv.pop(1), False

    def switch(*_):
        global running
        running = not running
        if running:
            profile.enable()
        else:
            profile.dump_stats(file)

    signal.signal(signal.SIGUSR2, switch)
    main()
