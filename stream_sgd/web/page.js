"use strict";
// Names and labels come from the data. They reach the page only as `textContent`, or through
// `plain`, which escapes the tags that Plotly would otherwise act on.

const BLUE = "#1667b8", ORANGE = "#d9622b", GREY = "#8a97a5", PALE = "#8fbbe6";
const COLOURS = [BLUE, ORANGE, "#2b9466", "#8d56b3", "#c9a012", "#1ba3b5", "#c64077", "#6b5643", GREY, "#6a8a1f"];
const REFRESH_MS = 2000, BARS = 15, MATRIX_CLASSES = 12;

const byId = (id) => document.getElementById(id);
const plain = (text, most = 34) =>
  (text.length > most ? text.slice(0, most - 1) + "…" : text).replace(/[&<>%]/g, (c) => `&#${c.charCodeAt(0)};`);
const whole = (value) => Math.round(value).toLocaleString("en");
const withClass = (feature) => (feature.label === null ? feature.name : `${feature.name} → ${feature.label}`);

function figure(value) {
  if (value === null) return "n/a";
  const size = Math.abs(value);
  if (size >= 1e9 || (size < 1e-3 && size > 0)) return value.toExponential(2);
  return size >= 1000 ? whole(value) : value.toPrecision(4);
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// A section with nothing to show is left out.
function show(id, isShown) {
  byId(id).closest("section").hidden = !isShown;
  return isShown;
}

function table(id, headings, rows) {
  if (!show(id, rows.length > 0)) return;
  const line = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
  byId(id).replaceChildren(element("table", line("th", headings), ...rows.map((cells) => line("td", cells))));
}

function plot(id, traces, { x = {}, y = {}, ...layout } = {}) {
  if (!show(id, traces.length > 0)) return;
  const axis = ({ title, ...rest }) =>
    ({ title: { text: title, standoff: 8 }, automargin: true, gridcolor: "#edf0f4", zerolinecolor: "#c9d1da", ...rest });
  Plotly.react(id, traces, {
    xaxis: axis(x), yaxis: axis(y), margin: { l: 8, r: 8, t: 8, b: 8 }, colorway: COLOURS, uirevision: id,
    font: { family: "system-ui, sans-serif", size: 12, color: "#3a4755" },
    legend: { orientation: "h", y: 1, yanchor: "bottom" }, ...layout,
  }, { displayModeBar: false, responsive: true });
}

const diagonal = (low, high) =>
  ({ type: "line", x0: low, y0: low, x1: high, y1: high, layer: "below", line: { color: GREY, dash: "dot", width: 1 } });

function drawHeading({ name, target, summary, metric_names, titles, why, answering }) {
  document.title = `${name} · stream-sgd`;
  byId("name").textContent = name;
  const counts = Object.entries(summary.rows).filter(([key, count]) => count || key === "read");
  const rows = counts.map(([key, count]) => `${whole(count)} ${key.replace("_", " ")}`).join(", ");
  byId("about").textContent = `A ${summary.task} model${target ? ` of “${target}”` : ""}. Rows: ${rows}.`;
  byId("why").textContent = (answering ? `Predictions come from the ${answering} model. ` : "") + why;
  const [[lead, heading], ...others] = titles;
  const tiles = Object.entries(metric_names).filter(([key]) => key in summary.metrics).map(([key, name]) => {
    const tile = element("div", `${name}, ${heading}`, element("strong", figure(summary[lead][key])),
      ...others.filter(([part]) => summary[part][key] !== null)
        .map(([part, title]) => element("small", `${title} ${figure(summary[part][key])}`)));
    tile.className = "tile";
    return tile;
  });
  byId("tiles").replaceChildren(...tiles);
}

function drawCurve({ curve, summary }) {
  const line = (key, name, style) => ({ x: curve.rows, y: curve[key], name, mode: "lines", line: style });
  const traces = [
    line("recent", "recent", { color: PALE, width: 1.5 }),
    line("overall", "all rows so far", { color: BLUE, width: 2.5 }),
    line("baseline", "baseline", { color: GREY, dash: "dash", width: 1.5 }),
  ];
  // The first rows' R² can be hugely negative, which would flatten the rest.
  const values = traces.flatMap((trace) => trace.y).filter((value) => value !== null);
  const low = Math.max(Math.min(...values), -0.25), high = Math.max(...values, low + 0.01), pad = (high - low) / 20;
  if (summary.drift.length) {
    const marker = { symbol: "triangle-up", color: ORANGE, size: 9 };
    traces.push({ x: summary.drift, y: summary.drift.map(() => low), name: "drift", mode: "markers", marker, hoverinfo: "x+name" });
  }
  plot("curve", values.length ? traces : [], {
    x: { title: "labelled rows" },
    y: { title: summary.task === "regression" ? "R²" : "accuracy", range: [low - pad, high + pad] },
  });
}

function drawCoefficients({ coefficients: { toward, listed, paths } }) {
  const top = listed.slice(0, BARS), places = top.map((_, place) => place);
  const room = byId("effects").clientWidth < 420 ? 18 : 34;
  byId("effects-note").textContent =
    `The effect of one standard deviation on the ${toward === null ? "model's output" : `score for “${toward}”`}.`;
  plot("effects", top.length ? [{
    type: "bar", orientation: "h", x: top.map((f) => f.effect), y: places, hoverinfo: "text",
    hovertext: top.map((f) => `${plain(withClass(f), 120)}: ${figure(f.effect)}`),
    marker: { color: top.map((f) => (f.effect > 0 ? BLUE : ORANGE)) },
  }] : [], {
    x: { title: "effect" },
    y: { autorange: "reversed", tickvals: places, ticktext: top.map((f) => plain(withClass(f), room)), showgrid: false, zeroline: false },
  });
  const traces = paths.filter((path) => path.rows.length > 1)
    .map((path) => ({ x: path.rows, y: path.effects, name: plain(withClass(path), 22), mode: "lines+markers", marker: { size: 3 } }));
  plot("paths", traces, { x: { title: "rows read", type: "log", dtick: 1 }, y: { title: "effect" } });
  table("coefficients", ["feature", "coefficient", "effect"], listed.map((f) => [withClass(f), figure(f.value), figure(f.effect)]));
}

function drawClasses({ summary, titles: [[lead, heading]], ranking = [] }) {
  const { per_class = {}, confusion } = summary[lead];
  const classes = Object.entries(per_class);
  table("classes", ["class", "precision", "recall", "F1", "support"],
    classes.map(([label, c]) => [label, figure(c.precision), figure(c.recall), figure(c.f1), whole(c.support)]));

  const labels = classes.sort((a, b) => b[1].support - a[1].support).slice(0, MATRIX_CLASSES).map(([label]) => label);
  const ticks = { tickvals: labels.map((_, place) => place), ticktext: labels.map((label) => plain(label, 14)), showgrid: false, zeroline: false };
  const cells = (spell) => labels.map((actual) => labels.map((guess) => spell(confusion[actual][guess], per_class[actual].support)));
  byId("confusion-note").textContent = `For “${heading}”, shaded by share of the actual class.`;
  plot("confusion", labels.length ? [{
    type: "heatmap", z: cells((count, support) => count / (support || 1)), text: cells(whole), texttemplate: "%{text}",
    colorscale: [[0, "#f2f7fc"], [1, BLUE]], zmin: 0, zmax: 1, showscale: false, xgap: 2, ygap: 2, hoverinfo: "skip",
  }] : [], { x: { title: "predicted", ...ticks }, y: { title: "actual", autorange: "reversed", ...ticks } });

  const square = (x, y) =>
    ({ x: { title: x, range: [-0.02, 1.02] }, y: { title: y, range: [-0.02, 1.02] }, shapes: [diagonal(0, 1)], showlegend: true });
  plot("roc", ranking.map((c) => ({ x: c.alarms, y: c.hits, mode: "lines", name: `${plain(c.label, 16)} (${c.auc.toFixed(3)})` })),
    square("false positive rate", "true positive rate"));
  plot("calibration", ranking.map((c) => ({
    x: c.said, y: c.happened, name: plain(c.label, 16), mode: "lines+markers", connectgaps: true, text: c.rows.map((n) => `${whole(n)} rows`),
  })), square("predicted probability", "observed share"));
}

function drawErrors({ dots: { actual, predicted } = { actual: [] } }) {
  const some = (trace) => (actual.length ? [trace()] : []);
  plot("scatter", some(() => ({ x: actual, y: predicted, mode: "markers", marker: { color: BLUE, size: 5, opacity: 0.4 } })),
    { x: { title: "actual" }, y: { title: "predicted" }, shapes: [diagonal(Math.min(...actual), Math.max(...actual))] });
  plot("residuals", some(() => ({ type: "histogram", x: actual.map((value, row) => value - predicted[row]), marker: { color: BLUE } })),
    { x: { title: "residual" }, y: { title: "rows" }, bargap: 0.05 });
}

function drawPulse({ pulse, summary }, earlier) {
  const seconds = earlier ? pulse.seconds - earlier.pulse.seconds : pulse.seconds;
  const rows = summary.new_rows - (earlier ? earlier.summary.new_rows : 0);
  Object.assign(byId("pulse"), {
    hidden: false,
    className: "",
    textContent: `Live · ${whole(Math.max(rows / seconds, 0))} rows/s · ${whole(pulse.lag_bytes)} bytes behind · ` +
      `last row ${whole(pulse.last_row_age)} s ago`,
  });
}

function draw(data) {
  for (const part of [drawHeading, drawCurve, drawCoefficients, drawClasses, drawErrors]) part(data);
  table("reasons", ["reason", "rows"], data.reasons.map(([reason, count]) => [reason, whole(count)]));
  table("settings", ["setting", "value"], data.settings.map(([key, value]) => [key, typeof value === "string" ? value : JSON.stringify(value)]));
  byId("layout").textContent = data.layout ?? "";
}

async function keepUp(shown) {
  drawPulse(shown);
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) continue;
    // Not a relative address: that would carry any password in the page's own, which fetch refuses.
    const address = location.origin + location.pathname.replace(/[^/]*$/, "figures");
    const data = await fetch(address).then((answer) => (answer.ok ? answer.json() : null), () => null);
    if (!data) {
      Object.assign(byId("pulse"), { className: "lost", textContent: "The run is not answering. Trying again." });
      continue;
    }
    drawPulse(data, shown);
    if (JSON.stringify(data.summary) !== JSON.stringify(shown.summary) || data.summary.epochs) draw(data);
    shown = data;
  }
}

const first = JSON.parse(byId("data").textContent);
draw(first);
if (first.pulse) keepUp(first);
