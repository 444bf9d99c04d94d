"""One version of what is served: a profile and a model."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

from dseta.model_core.arrays.bundle import pack, unpack
from dseta.model_core.errors import FormatError
from dseta.model_core.models.base import LinkSum, Model
from dseta.model_core.models.weights import fork, header_of, model_of, new_model, weights_of, with_weights
from dseta.model_core.roads.network import Network
from dseta.model_core.traffic.profile import Profile

UNTRAINED = "link-sum"  # the version that serves before anything has been learned


@dataclass(frozen=True, eq=False)
class Release:
    version: str
    trained_at: float
    profile: Profile
    model: Model
    grown_on: int = 0  # how many trips were stored when a model was last trained from nothing
    parent: Release | None = None  # of an hourly release: the initial or nightly one that it grew from

    @classmethod
    def untrained(cls, network: Network) -> Self:
        return cls(UNTRAINED, 0, Profile.blank(network), new_model(LinkSum.kind, network))

    @property
    def checkpoint(self) -> Release:
        return self.parent or self

    def encode(self) -> bytes:
        """An hourly release holds only its change since the checkpoint."""
        header = {"version": self.version, "trained_at": self.trained_at, "base": self.checkpoint.version}
        if self.parent:
            return pack(header, {"weights": weights_of(self.model, since=self.parent.model)})
        header |= {**header_of(self.model), "grown_on": self.grown_on}
        return pack(header, {"weights": weights_of(self.model), "profile": self.profile.arrays()})

    @classmethod
    def decode(cls, payload: bytes, network: Network) -> Self:
        """An initial or nightly release."""
        header, groups = unpack(payload)
        model = model_of(header, groups["weights"], network)
        profile = Profile(**groups["profile"]).covering(network)
        return cls(header["version"], header["trained_at"], profile, model, header["grown_on"])

    def changed(self, payload: bytes) -> Release:
        """An hourly release that grew from this one's checkpoint."""
        header, groups = unpack(payload)
        if header["base"] != self.checkpoint.version:
            raise FormatError(f"{header['version']} builds on {header['base']}, not on {self.checkpoint.version}")
        return self.hourly(header["trained_at"], with_weights(fork(self.checkpoint.model), groups["weights"], "deep."))

    def hourly(self, time: float, model: Model) -> Release:
        return replace(self, version=version_of("hourly", time), trained_at=time, model=model, parent=self.checkpoint)


def version_of(stage: str, time: float) -> str:
    return f"{stage}-{datetime.fromtimestamp(time, UTC):%Y%m%dT%H%MZ}"
