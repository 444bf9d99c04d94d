"""The learner as a process: its loop around the engine, its sources and sinks, and what an operator sees of it."""
