"""A simulated city whose true expected travel times are known."""

from dseta.simulator.city import City, simulate, simulate_days
from dseta.simulator.scenario import BENCH, DEMO, TINY, Incident, Scenario, Storm, city_of_size

__all__ = [
    "BENCH",
    "DEMO",
    "TINY",
    "City",
    "Incident",
    "Scenario",
    "Storm",
    "city_of_size",
    "simulate",
    "simulate_days",
]
