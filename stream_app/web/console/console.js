// Transactions hold strangers' text, so everything enters the page as text nodes and never as markup.
"use strict";

const REFRESH_MS = 1000;
const ANSWER_MS = 2500;
const PLOT = { left: 44, right: 416, top: 8, bottom: 150 };
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const brief = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const percent = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 2 }).format;

const sum = (counts) => Object.values(counts).reduce((a, b) => a + b, 0);
const listed = (counts) => Object.entries(counts).map(([name, n]) => `${whole(n)} ${name}`).join(", ");
const duration = (s) => (s === null ? "–" : s < 1 ? `${brief(s * 1000)} ms` : `${brief(s)} s`);
const fill = (id, ...children) => document.getElementById(id).replaceChildren(...children);

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const row = (...cells) => html("tr", {}, ...cells.map((cell) => html("td", {}, ...[cell].flat())));
const pair = (name, value) => html("span", { class: "pair" }, html("span", {}, name), String(value));

// `height` maps a value to 0..1, `series` is {class: values}, and `labels` is [[0..1 across, text]].
function barChart(id, series, height, ticks, tickText, labels) {
  const y = (value) => PLOT.bottom - height(value) * (PLOT.bottom - PLOT.top);
  const span = PLOT.right - PLOT.left;
  const groups = Object.entries(series);
  const grid = ticks.flatMap((tick) => [
    svg("line", { x1: PLOT.left, x2: PLOT.right, y1: y(tick), y2: y(tick) }),
    svg("text", { x: PLOT.left - 6, y: y(tick) + 4, "text-anchor": "end" }, tickText(tick)),
  ]);
  const bars = groups.flatMap(([name, values], group) => {
    const step = span / values.length;
    const width = (0.8 * step) / groups.length;
    return values.map((value, i) => {
      const x = PLOT.left + i * step + group * width;
      return svg("rect", { class: name, x, width, y: y(value), height: PLOT.bottom - y(value) });
    });
  });
  const axis = labels.map(([across, text]) => {
    const anchor = across === 0 ? "start" : across === 1 ? "end" : "middle";
    return svg("text", { x: PLOT.left + across * span, y: PLOT.bottom + 15, "text-anchor": anchor }, text);
  });
  fill(id, ...grid, ...bars, ...axis);
}

function showFigures({ rate, latency, lags, decisions, rejects, shadow }) {
  const { approve, ...alerts } = decisions;
  fill("rate", `${brief(rate)}/s`);
  fill("total", `${whole(sum(decisions))} scored here`);
  fill("p50", duration(latency.p50));
  fill("p99", `p99 ${duration(latency.p99)}`);
  const known = lags.intake !== null;
  const batches = lags.journal ? ` + ${whole(lags.journal)} batches` : "";
  fill("lag", known ? whole(lags.intake) + batches : "unknown");
  fill("lags", known ? "records waiting, in the whole app" : "Kafka has not answered");
  fill("alert-rate", sum(decisions) ? percent(sum(alerts) / sum(decisions)) : "–");
  fill("decisions", listed(alerts));
  fill("rejects", whole(sum(rejects)));
  fill("causes", listed(rejects));
  const { kept, added, dropped, failed } = shadow ?? {};
  fill("shadow-alerts", shadow ? `+${whole(added)} / -${whole(dropped)}` : "–");
  fill("shadow", shadow ? listed({ added, dropped, kept, failed }) : "no shadow model");
}

function showCharts({ throughput, scores, drift, drift_note }) {
  const peak = Math.max(10, ...throughput);
  const unit = 10 ** Math.floor(Math.log10(peak));
  const top = Math.ceil(peak / unit) * unit;
  const ago = [[0, "2 min ago"], [0.5, "1 min"], [1, "now"]];
  barChart("throughput", { live: throughput }, (n) => n / top, [0, top / 2, top], compact, ago);

  // Alerts are rare, so shares are drawn on a log scale.
  const bins = scores.edges.length;
  const edges = scores.edges
    .map((edge, i) => [(i + 1) / bins, edge < 0.001 ? edge.toExponential(0) : brief(edge)])
    .filter((_, i) => (bins - 1 - i) % Math.ceil(bins / 6) === 0);
  const logShare = (share) => Math.max(0, 1 + Math.log10(share) / 4);
  const shares = { trained: scores.trained, live: scores.live };
  barChart("scores", shares, logShare, [0.0001, 0.001, 0.01, 0.1, 1], percent, edges);

  const shifts = drift.map(({ name, meaning, psi, alarm, why }) =>
    row(
      [html("span", { title: name }, meaning), ...(alarm ? [html("p", {}, why)] : [])],
      alarm ? html("span", { class: "badge alarm" }, "shifted") : "",
      psi.toFixed(3),
    ));
  fill("drift", ...shifts);
  fill("drift-note", drift_note ?? "");
}

function alertRow({ decision, score, fields, reasons }) {
  const rules = reasons.rules.map((name) => html("li", {}, pair("rule", name)));
  const features = reasons.features.map(({ name, words }) => html("li", { title: name }, words));
  return row(
    html("span", { class: `badge ${decision}` }, decision),
    score.toFixed(3),
    Object.entries(fields).map(([name, value]) => pair(name, value)),
    html("ul", { class: "reasons" }, ...rules, ...features),
  );
}

function showStatus(status, problems) {
  fill("status", status);
  document.getElementById("status").className = `badge ${status}`;
  const items = problems.map(({ message, blocking }) =>
    html("li", { class: blocking ? "blocked" : "degraded" }, message));
  fill("problems", ...items);
}

let answeredAt = new Date();

async function refresh() {
  try {
    // A worker that hangs still accepts connections, so only a deadline shows it.
    const signal = AbortSignal.timeout(ANSWER_MS);
    const response = await fetch(new URL("console.json", location.origin + location.pathname), { signal });
    const state = await response.json();
    const stages = Object.entries(state.stages).map(([stage, doing]) => `${stage} ${doing}`);
    const models = [`model ${state.model}`, ...(state.shadow ? [`shadow ${state.shadow.model}`] : [])];
    fill("app", state.app);
    fill("serving", [...models, ...stages].join(" · "));
    showFigures(state);
    showCharts(state);
    // Redrawing would drop a selection, so the alerts hold still while someone copies an id.
    if (getSelection().isCollapsed) fill("alerts", ...state.alerts.map(alertRow));
    showStatus(state.status, state.problems);
    answeredAt = new Date();
  } catch (error) {
    const message = `the worker has not answered since ${answeredAt.toLocaleTimeString()}; these figures are old`;
    showStatus("stale", [{ message, blocking: true }]);
    console.error(error);
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();
