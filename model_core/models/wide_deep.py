"""The wide-deep model of DSETA §3.3, as a correction to the link-time sum."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from model_core.models.base import USUAL_SPREAD, Model, sum_along
from model_core.models.batch import LINK_FEATURES, ROUTE_FEATURES, LinkBatch, RouteBatch
from model_core.models.layers import Dense, MoveTable, Table, Vocabulary
from model_core.network import CLASS_SPEEDS_KMH, Network
from model_core.places import CELLS, places

H = dict(
    hid=24, pool=8, emb=4, wide=4, head=48, link=0.1, area=0.1, turn=0.3, label=0.3, od=0.1, odl=0.03, drop=0.0, out=0.2
)


class Deep(nn.Module):
    """One link at a time: its id, its attributes, its recent traffic and the departure's slot."""

    def __init__(self, network: Network, members: int, random: torch.Generator) -> None:
        super().__init__()
        self.areas = torch.from_numpy(places(network).area)
        self.classes = torch.from_numpy(network.road_class)
        self.link = Table(len(network), members, H["emb"], H["link"])
        self.area = Table(CELLS, members, H["emb"], H["area"])
        self.road_class = Table(len(CLASS_SPEEDS_KMH), members, H["emb"], H["area"])
        self.features = Dense(members, LINK_FEATURES, H["hid"], random)
        self.ids = Dense(members, H["emb"], H["hid"], random)
        self.output = Dense(members, H["hid"], H["pool"], random, gain=0.3)

    def forward(self, links: LinkBatch) -> Tensor:
        ids = self.link(links.links) + self.area(self.areas[links.links]) + self.road_class(self.classes[links.links])
        hidden = (self.features(links.features) + self.ids(ids)).relu_()  # [members, links, hidden]
        out = self.output(hidden)
        out = torch.cat([(0.3 * (out[..., :1] + ids[..., :1])).exp(), out[..., 1:]], 2)
        return out.transpose(0, 1).flatten(1)


class Wide(nn.Module):
    """The route as a whole: driver, vehicle, weather, time, origin and destination, shape."""

    def __init__(self, network: Network, members: int, random: torch.Generator) -> None:
        super().__init__()
        self.areas = torch.from_numpy(places(network).area)
        self.labels = Vocabulary(members, H["wide"], H["label"])
        self.end_areas = Table(2 * CELLS, members, H["wide"], H["od"])
        self.end_links = Table(2 * len(network), members, H["wide"], H["odl"])
        self.features = Dense(members, ROUTE_FEATURES, H["head"], random, gain=0.5)
        self.ids = Dense(members, 3 * H["wide"], H["head"], random, gain=0.5)

    def forward(self, routes: RouteBatch) -> tuple[Tensor, Tensor]:
        n = len(routes.ends)
        side = torch.arange(2)
        labels = self.labels(self.labels.rows(routes.labels).flatten()).unflatten(1, (n, -1)).sum(2)
        ends = self.end_areas((2 * self.areas[routes.ends] + side).flatten()) + self.end_links(
            (2 * routes.ends + side).flatten()
        )
        ids = torch.cat([labels, ends.reshape(len(ends), n, -1)], 2)
        return self.features(routes.features) + self.ids(ids), ids[..., :: H["wide"]]


class WideDeep(Model):
    kind = "wide-deep"

    def __init__(self, network: Network, members: int, random: torch.Generator) -> None:
        super().__init__(network, members, random)
        self.deep = Deep(network, members, random)
        self.wide = Wide(network, members, random)
        self.turns = MoveTable(network, members, 1, H["turn"])
        self.pooled = Dense(members, H["pool"] + 1, H["head"], random, gain=0.5)
        self.hidden = Dense(members, H["head"], H["head"] // 2, random)
        self.output = Dense(members, H["head"] // 2, 3, random, gain=0)

    def encode(self, links: LinkBatch) -> Tensor:
        return links.seconds[:, None] * functional.pad(self.deep(links), (1, 0), value=1)

    def combine(self, table: Tensor, rows: Tensor, routes: RouteBatch) -> Tensor:
        sums = sum_along(table, rows, routes)
        link_sum_s = sums[:, :1] + routes.overhead_s[:, None]  # [routes, 1]
        deep = sums[:, 1:].unflatten(1, (self.members, -1)).transpose(0, 1)  # [members, routes, pool]
        turns = sum_along(self.turns.weight, routes.moves, routes, sparse=True).T[..., None]
        wide, direct = self.wide(routes)
        extra = 10 * turns + 30 * direct[..., 1:].sum(2, keepdim=True)
        total = (deep[..., :1] + routes.overhead_s[:, None]).log() + extra / (link_sum_s + 30)
        x = torch.cat([1.5 * (total - 6), 5 * (total - link_sum_s.log()), 3 * deep[..., 1:] / link_sum_s], 2)
        hidden = functional.silu(wide + self.pooled(x))
        if self.training and H["drop"]:
            hidden = functional.dropout(hidden, H["drop"])
        out = self.output(functional.silu(self.hidden(hidden)))
        return torch.cat(
            [total + H["out"] * out[..., :1] + 0.1 * direct[..., :1], USUAL_SPREAD * (0.5 * out[..., 1:]).exp()], 2
        )
