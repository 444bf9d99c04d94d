"""Sources of events, the event clock, and the engine that learns from them."""
