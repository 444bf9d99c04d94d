// All text enters the page through `append` and `textContent`, so none of it can become markup.
const REFRESH_MS = 1000;
const HEAT = [[205, 217, 229], [242, 193, 78], [200, 55, 45], [92, 16, 48]];
const WORST_PCT = 150;
const SERIES = { baseline_mae_s: "Your ETA", link_sum_mae_s: "Link-time sum", mae_s: "dseta" };

const part = (id) => document.getElementById(id);
const count = (number) => (number ?? 0).toLocaleString("en");
let token = "", roads = null, zone = "UTC";

function make(name, content = [], attributes = {}) {
  const drawn = ["line", "polyline", "text"].includes(name);
  const element = drawn ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...[content].flat());
  return element;
}

const styled = (text, style) => make("span", text, { class: style });

function moment(seconds, date = { day: "numeric", month: "short" }) {
  const style = { timeZone: zone, weekday: "short", hour: "2-digit", minute: "2-digit", ...date };
  return new Date(1000 * seconds).toLocaleString("en-GB", style).replaceAll(",", "");
}

function duration(seconds) {
  if (seconds < 120) return `${Math.round(Math.max(seconds, 0))} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${count(Math.round(seconds / 3600))} h`;
}

function fill(id, headings, rows, whenEmpty) {
  const row = (name, cells) => make("tr", cells.map((cell) => make(name, cell)));
  const head = headings.length ? [row("th", headings)] : [];
  const body = rows.length ? [...head, ...rows.map((cells) => row("td", cells))] : [row("td", [styled(whenEmpty, "muted")])];
  // Left alone when nothing has changed, so that text can be selected.
  if (body.map((line) => line.textContent).join("") !== part(id).textContent) part(id).replaceChildren(...body);
}

function showHealth(text, style) {
  Object.assign(part("health"), { textContent: text, className: `badge ${style}` });
}

function showHeader({ city, fault, closed, version, model, training }) {
  document.title = `${city} · dseta`;
  showHealth(fault ? "Unhealthy" : "Healthy", fault ? "worse" : "better");
  part("city").textContent = city;
  part("summary").replaceChildren(
    fault ? styled(`${fault}. `, "worse") : "",
    closed ? `${moment(closed, { day: "numeric", month: "long", year: "numeric" })} (${zone}). ` : "No event has come yet. ",
    `Serving ${version}${version === model ? "" : `, a ${model} model`}.`,
    training ? ` The ${training.stage} round has run for ${duration(training.elapsed_s)}.` : "",
  );
}

function showTiles({ error, counts, lag, clock, closed }) {
  const tile = (figure, label, style = "") => make("div", [make("b", figure, { class: style }), label], { class: "tile" });
  const scored = "mae_s" in error, gap = 100 * (error.mae_s / error.link_sum_mae_s - 1);
  const standing = gap <= -0.05 ? "better" : gap >= 0.05 ? "worse" : "";
  part("tiles").replaceChildren(
    tile(scored ? `${error.mae_s.toFixed(1)} s` : "–", "mean absolute error"),
    tile(scored ? `${gap < 0 ? "−" : "+"}${Math.abs(gap).toFixed(1)}%` : "–", "MAE vs link-time sum", standing),
    tile(scored ? `${(100 * error.coverage).toFixed(1)}%` : "–", "in p10 to p90 (aim: 80%)"),
    tile(count(counts.trips), "trips since the start"),
    lag === null
      ? tile(clock && closed ? duration(Math.floor((clock - closed) / 60) * 60) : "–", "lag behind the event clock")
      : tile(count(lag), "messages of lag"),
  );
}

function showChart({ errors }) {
  const names = Object.keys(SERIES).filter((name) => errors.some((sample) => name in sample));
  part("legend").replaceChildren(...names.map((name) => styled(SERIES[name], name)).reverse());
  if (errors.length < 2) {
    return part("chart").replaceChildren(make("text", "Waiting for trips", { x: 250, y: 100, "text-anchor": "middle" }));
  }
  const [first, last] = [errors[0].time, errors.at(-1).time];
  const most = Math.max(1, ...errors.flatMap((sample) => names.map((name) => sample[name] ?? 0)));
  const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(most / 5))).find((size) => 5 * size >= most);
  const ticks = Math.ceil(most / step);
  const x = (time) => 44 + (452 * (time - first)) / (last - first), y = (seconds) => 186 - (176 * seconds) / (step * ticks);
  const grid = Array.from({ length: ticks + 1 }, (_, tick) => tick * step).flatMap((seconds) => [
    make("line", [], { x1: 44, x2: 496, y1: y(seconds), y2: y(seconds) }),
    make("text", `${count(seconds)} s`, { x: 38, y: y(seconds) + 4, "text-anchor": "end" }),
  ]);
  const times = [[first, "start"], [(first + last) / 2, "middle"], [last, "end"]].map(([time, anchor]) =>
    make("text", moment(time), { x: x(time), y: 204, "text-anchor": anchor }));
  const lines = names.map((name) => {
    const points = errors.filter((sample) => name in sample).map((sample) => `${x(sample.time)},${y(sample[name])}`);
    return make("polyline", [], { class: name, points: points.join(" ") });
  });
  part("chart").replaceChildren(...grid, ...times, ...lines);
}

function heat(delay) {
  const along = Math.min(delay / WORST_PCT, 0.999) * (HEAT.length - 1), [from, to] = HEAT.slice(Math.floor(along));
  return `rgb(${from.map((level, channel) => level + (to[channel] - level) * (along % 1))})`;
}

function showMap({ delays_pct: delays }) {
  const canvas = part("map"), { points, links } = roads;
  canvas.hidden = part("scale").hidden = !delays.length;
  part("map-note").textContent = delays.length
    ? `Travel time against a usual night${delays.length < links ? `, on ${count(delays.length)} of ${count(links)} links` : ""}.`
    : "The network has no geometry to draw.";
  const side = (canvas.width = canvas.height = canvas.clientWidth * devicePixelRatio), pen = canvas.getContext("2d");
  const [[left, right], [top, bottom]] = [0, 1].map((axis) => {
    const values = points.filter((_, at) => at % 2 === axis);
    return [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b), values[0]));
  });
  const span = Math.max(right - left, bottom - top, 1), scale = (0.96 * side) / span;
  pen.setTransform(scale, 0, 0, scale, (side - scale * (left + right)) / 2, (side - scale * (top + bottom)) / 2);
  pen.lineCap = pen.lineJoin = "round";
  pen.lineWidth = span * Math.min(Math.max(0.17 / Math.sqrt(delays.length), delays.length < links / 2 ? 0.003 : 0.0016), 0.008);
  for (const link of [...delays.keys()].sort((a, b) => delays[a] - delays[b])) {
    const line = points.slice(8 * link, 8 * link + 8), [east, south] = [line[6] - line[0], line[7] - line[1]];
    const aside = (0.6 * pen.lineWidth) / (Math.hypot(east, south) || 1); // a street's two directions lie side by side
    pen.beginPath();
    for (let at = 0; at < 8; at += 2) pen.lineTo(line[at] - south * aside, line[at + 1] + east * aside);
    pen.strokeStyle = heat(delays[link]);
    pen.stroke();
  }
}

function showTables({ counts, rejected, closed, traffic_at: trafficAt, version, verdicts, rejects, alerts }) {
  fill("input", [], [
    ["Traffic readings", count(counts.readings)],
    ["Age of the newest traffic", trafficAt ? duration(closed - trafficAt) : "–"],
    ["Late trips", count(counts.late_trips)],
    ["Duplicate trips", count(counts.duplicate_trips)],
    ["Readings of unknown links", count(counts.unknown_link_readings)],
    ["Rejected records", count(rejected)],
  ]);
  fill("versions", ["Time", "Version", "Model", "Trips", "Verdict", "Reason"], verdicts.map((verdict) => [
    moment(verdict.time),
    styled(verdict.version, verdict.version === version ? "live" : ""),
    verdict.model,
    count(verdict.trips),
    verdict.accepted ? styled(verdict.version === version ? "serving" : "accepted", "better") : styled("refused", "worse"),
    verdict.reason,
  ]), "Nothing has been trained yet.");
  fill("rejects", ["Count", "Source", "The latest", "Field", "Reason"], (rejects ?? []).map((tally) => [
    count(tally.count), tally.source, Object.entries(tally.place).flat().join(" "), tally.field, tally.reason,
  ]), rejects ? "None." : "Beyond loopback they are shown only to those who have the token: set DSETA_HTTP__TOKEN.");
  fill("alerts", ["Time", "Kind", "Message"], alerts.map((alert) => [
    alert.time ? moment(alert.time) : "", styled(alert.kind, "worse"), alert.message,
  ]), "None.");
}

async function ask(path) {
  const response = await fetch(path, { method: "POST", headers: token ? { Authorization: `Bearer ${token}` } : {} });
  part("login").hidden = response.status !== 401;
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

async function refresh() {
  let status;
  try {
    roads ??= await ask("v1/map");
    status = await ask("v1/status");
  } catch {
    roads = null; // it may come back with another network
    return showHealth(part("login").hidden ? "Not answering" : token ? "Wrong token" : "Locked", "worse");
  }
  zone = status.timezone;
  part("status").hidden = false;
  for (const show of [showHeader, showTiles, showChart, showMap, showTables]) show(status);
}

part("login").addEventListener("submit", (event) => {
  event.preventDefault();
  token = part("token").value;
});

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((wake) => setTimeout(wake, REFRESH_MS));
}
