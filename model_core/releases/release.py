"""One version of what is served: profiles and models."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple, Self

from dseta.model_core.arrays.bundle import pack, unpack
from dseta.model_core.errors import FormatError
from dseta.model_core.models.base import LinkSum, Model
from dseta.model_core.models.weights import fork, header_of, inherited, model_of, new_model, weights_of, with_weights
from dseta.model_core.roads.network import Network
from dseta.model_core.traffic.profile import OF_FEED, Profile, Profiles

UNTRAINED = "link-sum"  # the version that serves before anything has been learned
_WEIGHTS, _PROFILES = ("weights", "driven-weights"), ("profile", "driven-profile")  # the groups of a payload


class Estimator(NamedTuple):
    profile: Profile
    model: Model  # which corrects that profile's link-time sum


@dataclass(frozen=True, eq=False)
class Release:
    version: str
    trained_at: float
    # The first answers the two questions that are asked before a trip. Where enough trips say what they drove, a
    # second answers for routes as driven.
    estimators: tuple[Estimator, ...]
    grown_on: int = 0  # how many trips were stored when a model was last trained from nothing
    learned_until: float = 0  # the end of the last hour whose trips it has learned from
    parent: Release | None = None  # of an hourly release: the initial or nightly one that it grew from

    @classmethod
    def untrained(cls, network: Network) -> Self:
        return cls(UNTRAINED, 0, (Estimator(Profile.blank(network), new_model(LinkSum.kind, network)),))

    @property
    def profile(self) -> Profile:
        return self.estimators[0].profile

    @property
    def model(self) -> Model:
        return self.estimators[0].model

    @property
    def profiles(self) -> Profiles:
        return Profiles(self.profile, self.estimators[-1].profile)

    def estimator(self, driven: bool) -> Estimator:
        return self.estimators[-1 if driven else 0]

    @property
    def checkpoint(self) -> Release:
        return self.parent or self

    def encode(self) -> bytes:
        """An hourly release holds only its change since the checkpoint."""
        header = {"version": self.version, "trained_at": self.trained_at, "base": self.checkpoint.version}
        header |= {"grown_on": self.grown_on, "learned_until": self.learned_until}
        header |= {"models": [header_of(model) for _, model in self.estimators]}
        groups = {}
        for at, (profile, model) in enumerate(self.estimators):
            groups[_WEIGHTS[at]] = weights_of(model, since=self.parent.estimators[at].model if self.parent else None)
            if not self.parent:  # the feed's part is the same in both
                groups[_PROFILES[at]] = {n: a for n, a in profile.arrays().items() if not (at and n in OF_FEED)}
        return pack(header, groups)

    @classmethod
    def decode(cls, payload: bytes, network: Network) -> Self:
        """An initial or nightly release. The one estimator of format 1 goes on as both."""
        header, groups = unpack(payload)
        estimators: list[Estimator] = []
        for at, described in enumerate(header.get("models", [header])):
            profile = Profile(**groups[_PROFILES[0]] | groups[_PROFILES[at]])
            model = inherited(model_of(described, groups[_WEIGHTS[at]], network), known=len(profile.feed))
            estimators.append(Estimator(profile.covering(network), model))
        both = tuple(estimators * (1 if "models" in header else 2))
        learned_until = header.get("learned_until", header["trained_at"])
        return cls(header["version"], header["trained_at"], both, header["grown_on"], learned_until)

    def changed(self, payload: bytes) -> Release:
        """An hourly release that grew from this one's checkpoint."""
        header, groups = unpack(payload)
        if header["base"] != self.checkpoint.version:
            raise FormatError(f"{header['version']} builds on {header['base']}, not on {self.checkpoint.version}")
        models = [
            with_weights(fork(model), groups[_WEIGHTS[at if "models" in header else 0]], "deep.")
            for at, (_, model) in enumerate(self.checkpoint.estimators)
        ]
        return self.hourly(header["trained_at"], models)

    def hourly(self, time: float, models: Sequence[Model]) -> Release:
        estimators = tuple(Estimator(old.profile, model) for old, model in zip(self.estimators, models, strict=True))
        return Release(version_of("hourly", time), time, estimators, self.grown_on, time, self.checkpoint)


def version_of(stage: str, time: float) -> str:
    return f"{stage}-{datetime.fromtimestamp(time, UTC):%Y%m%dT%H%MZ}"
