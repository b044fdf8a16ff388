"""Each row takes a fresh stack and the plan of the run, and gives figures."""
