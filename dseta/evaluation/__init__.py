"""Living through recorded days with the real engine, and measuring what it would have served."""
