// Draws the charts from the JSON in #data, whose labels are already escaped for Plotly.
"use strict";

const PALETTE = ["#3b82c4", "#2a9d8f", "#8b6bc9", "#d9a521", "#d16ba5", "#6a9f3a", "#4bb5d6", "#9c755f"];
const UNLIKE_WARM = PALETTE.filter((colour) => colour !== "#d9a521");
const TINTS = ["#e6b9d4", "#9cc3e6", "#97d3ca", "#c4b3e8", "#efd48a", "#b7d699", "#a5dcec"];
const TIME_UNITS = [["h", 3600e9], ["min", 60e9], ["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]];
const BYTE_UNITS = [["TiB", 2 ** 40], ["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]];
// These share one time axis: the same range and margins, and they zoom together.
const ON_RUN_TIME = ["steps", "waiting", "breakdown", "power", "network"];
const MARGIN = { l: 96, r: 84, t: 8, b: 28 };

const tone = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const unitFor = (value, units) => units.find(([, size]) => value >= size) ?? units.at(-1);
const column = (rows, index) => rows.map((row) => row[index]);
const largest = (values) => values.reduce((most, value) => Math.max(most, value ?? 0), 0);
const heightOf = (rows) => rows.length * (rows.length > 4 ? 18 : 26);
const laneLabel = (row) => (row.culprit ? `<b><span style="color:${tone("hot")}">${row.label}</span></b>` : row.label);

function format(value, units) {
  const [name, size] = unitFor(value, units);
  return `${Number((value / size).toPrecision(3))} ${name}`;
}

function axis(settings) {
  return { gridcolor: tone("line"), linecolor: tone("line"), zeroline: false, ticklabelstandoff: 4, ...settings };
}

// Returns the axis, and the nanoseconds in one of its units.
function timeAxis(span) {
  const [name, size] = unitFor(span / 1.5, TIME_UNITS);
  return [axis({ range: [0, span / size], ticksuffix: ` ${name}`, hoverformat: ".4~g" }), size];
}

function rowAxis(rows) {
  return axis({
    range: [rows.length - 0.5, -0.5],
    tickvals: rows.map((_, index) => index),
    ticktext: rows.map(laneLabel),
    ticks: "",
    showgrid: false,
    fixedrange: true,
  });
}

const LEGEND = { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal", itemdoubleclick: false };

function steps({ edges, mean, longest, mended, marks, span }) {
  const [xaxis, size] = timeAxis(span);
  const most = largest(longest ?? mean);
  // One long pause would flatten all other steps.
  const log = most > 25 * [...mean].sort((a, b) => a - b)[mean.length >> 1];
  const [unit, scale] = unitFor(log ? Math.min(...mean) : most, TIME_UNITS);
  const line = (values, name, style, settings) => ({
    name,
    x: edges.map((ns) => ns / size),
    y: [...values, values.at(-1)].map((ns) => ns / scale),
    mode: "lines",
    line: { shape: "hv", width: 1.6, ...style },
    showlegend: true,
    ...settings,
  });
  const shade = { fill: "tonexty", fillcolor: `${tone(marks.some(({ hot }) => hot) ? "hot" : "cool")}44` };
  const traces = [
    mended && line(mended, "with the losses mended", { color: tone("cool"), width: 1 }),
    line(mean, longest ? "mean step" : "step", { color: PALETTE[0] }, mended && shade),
    longest && line(longest, "longest step", { color: PALETTE[2], width: 1 }),
  ].filter(Boolean);
  const lanes = {
    type: "bar",
    orientation: "h",
    yaxis: "y2",
    y: marks.map((_, y) => y),
    // A bar that leaves the axis would lose its label.
    base: marks.map((mark) => Math.max(mark.from, 0) / size),
    x: marks.map((mark) => (Math.min(mark.to, span) - Math.max(mark.from, 0)) / size),
    width: 0.85,
    marker: { color: marks.map(({ hot }) => tone(hot ? "warm" : "call")) },
    text: column(marks, "label"),
    textangle: 0,
    constraintext: "none",
    insidetextanchor: "start",
    textfont: { color: tone("text") },
    cliponaxis: false,
    hoverinfo: "skip",
    showlegend: false,
  };
  const [plot, above] = [115, 19 * marks.length];
  const yaxis = axis({ ticksuffix: ` ${unit}`, hoverformat: ".3~r", fixedrange: true, domain: [0, plot / (plot + above)] });
  return [[...traces, lanes], {
    height: 58 + plot + above,
    xaxis,
    yaxis: { ...yaxis, ...(log ? { type: "log", dtick: 1 } : { range: [0, (1.08 * most) / scale] }) },
    yaxis2: { visible: false, fixedrange: true, range: [marks.length - 0.5, -0.5], domain: [plot / (plot + above + 1), 1] },
    hovermode: "x unified",
    legend: LEGEND,
    margin: { ...MARGIN, t: 30 },
  }];
}

function waiting({ rows, start, bucket, span, anyone }) {
  const [xaxis, size] = timeAxis(span);
  const isHot = (row) => anyone || row.culprit;
  // Full colour is the suspects' worst, or else all of the time, so that jitter stays pale.
  const zmax = largest(rows.filter(isHot).map((row) => largest(row.cells))) || bucket;
  const heat = (hot, colorscale) => ({
    type: "heatmap",
    z: rows.map((row) => row.cells.map((ns) => (isHot(row) === hot ? ns : null))),
    text: rows.map((row) => row.cells.map((ns) => `the others waited ${format(ns, TIME_UNITS)} longer than ${row.label}`)),
    x0: (start + bucket / 2) / size,
    dx: bucket / size,
    zmin: 0,
    zmax,
    xgap: 1,
    ygap: 3,
    colorscale,
    showscale: false,
    hoverongaps: false,
    hovertemplate: "%{text}<br>at %{x}<extra></extra>",
  });
  const maps = [
    heat(false, [[0, tone("calm")], [1, tone("cool")]]),
    heat(true, [[0, tone("calm")], [0.35, tone("warm")], [1, tone("hot")]]),
  ].filter(({ z }) => z.flat().some((ns) => ns !== null));
  const annotations = rows.map((row, y) => ({
    text: laneLabel({ culprit: row.culprit, label: format(row.total, TIME_UNITS) }),
    xref: "paper", x: 1, xanchor: "left", xshift: 6, y, showarrow: false,
  }));
  return [maps, { height: 34 + heightOf(rows), xaxis: { ...xaxis, showgrid: false }, yaxis: rowAxis(rows), annotations }];
}

// A bar for each activity, in the colour that it has in both of the charts below.
// The blamed one is hot on the suspects' rows. Elsewhere it is warm, unless it is all untimed work.
function stacked(activities, rows, settingsOf) {
  const plain = { "other spans": tone("cool"), untimed: tone("untimed"), call: tone("call") };
  const colourOf = ({ what, hot }, index, row) => {
    if (hot && row?.culprit) return tone("hot");
    return hot && what !== "untimed" ? tone("warm") : (plain[what] ?? UNLIKE_WARM[index]);
  };
  return activities.map((activity, index) => ({
    type: "bar",
    name: activity.label,
    showlegend: true,
    marker: { color: rows?.map((row) => colourOf(activity, index, row)) ?? colourOf(activity, index), line: { width: 0 } },
    hoverinfo: "text",
    ...settingsOf(index, activity.label),
  }));
}

const STACK = { barmode: "stack", legend: LEGEND, margin: { ...MARGIN, t: 30 } };

function breakdown({ activities, shares, start, bucket, span }) {
  const [xaxis, size] = timeAxis(span);
  const bars = stacked(activities, null, (index, label) => ({
    x0: (start + bucket / 2) / size,
    dx: bucket / size,
    y: shares.map((all) => all?.[index] ?? null),
    hovertext: shares.map((all) => all && `${label}: ${Math.round(100 * all[index])}%`),
  }));
  const yaxis = axis({ range: [0, 1], tickformat: ".0%", dtick: 0.5, fixedrange: true });
  return [bars, { ...STACK, height: 170, bargap: 0, xaxis, yaxis }];
}

function ranks({ activities, rows }) {
  const [xaxis, size] = timeAxis(largest(rows.map(({ times }) => times.reduce((sum, ns) => sum + ns))));
  const bars = stacked(activities, rows, (index, label) => ({
    orientation: "h",
    x: rows.map(({ times }) => times[index] / size),
    y: rows.map((_, y) => y),
    hovertext: rows.map((row) => `${row.label}, ${label}: ${format(row.times[index], TIME_UNITS)}`),
  }));
  return [bars, { ...STACK, height: 62 + heightOf(rows), xaxis, yaxis: rowAxis(rows) }];
}

// Slices in drawing order, each with `self`: the part of it that none inside it covers.
function nest(lane, y) {
  const open = [[], []];
  const split = lane.slices.some((slice) => slice[6]) && lane.slices.some((slice) => !slice[6]);
  return lane.slices.map(([what, name, start, length, step, merged, gpu]) => {
    const stack = open[gpu];
    while (stack.length && stack.at(-1).start + stack.at(-1).length <= start) stack.pop();
    if (stack.length) stack.at(-1).self -= length;
    const slice = { what, name, start, length, step, merged, gpu, self: length, culprit: lane.culprit };
    Object.assign(slice, split ? { y: y + (gpu ? 0.2 : -0.2), width: 0.38 } : { y, width: 0.76 });
    stack.push(slice);
    return slice;
  });
}

function timeline({ lanes, names }, { ranks }) {
  const slices = lanes.flatMap(nest);
  const [xaxis, size] = timeAxis(largest(slices.map((slice) => slice.start + slice.length)));
  const totals = names.map((_, name) => ({ name, length: 0, self: 0, excess: 0 }));
  const culprits = lanes.filter((lane) => lane.culprit).length;
  for (const slice of slices.filter(({ what }) => what !== "call" && what !== "open")) {
    const total = totals[slice.name];
    total.length += slice.length;
    total.self += Math.max(slice.self, 0);
    total.excess += slice.self / (slice.culprit ? culprits : culprits - lanes.length);
  }
  // Colour goes to the innermost work, and the hot one to what the culprits spent longer on.
  const inner = totals.filter((total) => total.self > total.length / 4).sort((a, b) => b.self - a.self);
  const blamed = culprits > 0 && !slices.some(({ what, culprit }) => what === "open" && culprit);
  const suspect = blamed ? inner.reduce((a, b) => (b.excess > (a?.excess ?? 0) ? b : a), null) : null;
  const named = inner.filter((total) => total !== suspect).slice(0, 6);
  // A span keeps the colour that it has in the charts above, and others get those that are left.
  const above = (ranks?.activities ?? []).filter(({ what }) => what === "span").map(({ label }) => label);
  const kept = named.map(({ name }) => UNLIKE_WARM[above.indexOf(names[name])]);
  const left = PALETTE.filter((colour) => !kept.includes(colour));
  const colours = new Map(named.map(({ name }, index) => [name, kept[index] ?? left.shift()]));
  if (suspect) colours.set(suspect.name, tone("hot"));
  const colourOf = ({ what, name, culprit }) => {
    if (what === "call") return tone("call");
    if (what === "open") return tone(culprit ? "hot" : "call");
    if (name === suspect?.name && !culprit) return tone("warm");
    return colours.get(name) ?? tone("outer");
  };

  const describe = (slice) =>
    `${names[slice.name]}${slice.merged > 1 ? ` and ${slice.merged - 1} more` : ""}` +
    `<br>${format(slice.length, TIME_UNITS)}${slice.what === "open" ? " and still open" : ""}` +
    `${slice.gpu ? " on the GPU" : ""}${slice.step === null ? "" : `, step ${slice.step}`}`;
  const bars = {
    type: "bar",
    orientation: "h",
    base: slices.map((slice) => slice.start / size),
    x: slices.map((slice) => slice.length / size),
    y: slices.map((slice) => slice.y),
    width: slices.map((slice) => slice.width),
    marker: { color: slices.map(colourOf), line: { width: 0 } },
    text: slices.map((slice) => (slice.what === "open" && slice.self > slice.length / 2 ? `still in ${names[slice.name]}` : "")),
    textposition: "inside",
    textangle: 0,
    hovertext: slices.map(describe),
    hoverinfo: "text",
    showlegend: false,
  };
  const keys = [...colours].map(([name, colour]) => [names[name], colour]);
  if (slices.some(({ what }) => what === "call")) keys.push(["in a collective", tone("call")]);
  const legend = keys.map(([name, color]) => ({ type: "bar", x: [null], name, marker: { color }, showlegend: true }));
  return [[bars, ...legend], {
    height: 62 + heightOf(lanes),
    barmode: "overlay",
    xaxis,
    yaxis: rowAxis(lanes),
    legend: { ...LEGEND, itemclick: false },
    margin: { ...MARGIN, t: 30 },
  }];
}

function flame({ nodes, depth }) {
  // Passes on several threads can add up to more than their parent, and are narrowed to fit.
  const inside = nodes.map(() => 0);
  nodes.forEach((node) => node.parent === null || (inside[node.parent] += node.total));
  const widths = [];
  for (const { parent, total } of nodes) {
    widths.push(parent === null ? total : (total * widths[parent]) / (Math.max(nodes[parent].total, inside[parent]) || 1));
  }
  const rest = [...widths];
  nodes.forEach((node, index) => node.parent === null || (rest[node.parent] -= widths[index]));
  // One colour a name, as in a flame graph, so that a pass is known again wherever it runs.
  const order = [...new Set(nodes.map(({ label }) => label.replace(/ #\d+$/, "")))];
  const colourOf = ({ label, parent }) =>
    parent === null ? tone("outer") : TINTS[order.indexOf(label.replace(/ #\d+$/, "")) % TINTS.length];
  const icicle = {
    type: "icicle",
    ids: nodes.map((_, index) => `n${index}`),
    parents: nodes.map((node) => (node.parent === null ? "" : `n${node.parent}`)),
    labels: column(nodes, "label"),
    values: rest.map((ns) => Math.max(ns, 0)),
    text: nodes.map((node) => format(node.total, TIME_UNITS)),
    hovertext: nodes.map(({ label, total, self, runs }) =>
      `${label}<br>total ${format(total, TIME_UNITS)} (${((100 * total) / nodes[0].total).toFixed(1)}%)` +
      (self === null ? "" : `<br>self ${format(self, TIME_UNITS)}`) +
      (runs === null ? "" : `<br>runs ${runs.toLocaleString("en")}`)),
    hoverinfo: "text",
    textinfo: "label+text",
    sort: false,
    maxdepth: Math.min(depth, 10),
    tiling: { orientation: "v", pad: 1 },
    leaf: { opacity: 1 },
    pathbar: { visible: false },
    marker: { colors: nodes.map(colourOf), line: { color: tone("card"), width: 1 } },
  };
  return [[icicle], { height: Math.max(Math.min(60 * depth, 230), 38 * Math.min(depth, 10)), margin: { l: 0, r: 0, t: 8, b: 0 }, uniformtext: { minsize: 11, mode: "hide" } }];
}

function bandwidth({ lines }) {
  const traces = lines.map(({ label, points }) => ({
    name: label,
    mode: "lines+markers",
    x: column(points, 0),
    y: column(points, 1),
    hovertext: points.map(([bytes, rate, calls]) =>
      `${label}, ${format(bytes, BYTE_UNITS)}<br>${Number(rate.toPrecision(3))} GB/s over ${calls.toLocaleString("en")} calls`),
    hoverinfo: "text",
    showlegend: true,
  }));
  const powers = traces.flatMap((trace) => trace.x).map(Math.log2);
  const [low, high] = [Math.floor(Math.min(...powers)), Math.ceil(Math.max(...powers))];
  const tickvals = [];
  for (let power = low; power <= high; power += Math.ceil((high - low + 1) / 7)) tickvals.push(2 ** power);
  return [traces, {
    height: 230,
    xaxis: axis({ type: "log", tickvals, ticktext: tickvals.map((bytes) => format(bytes, BYTE_UNITS)) }),
    yaxis: axis({ rangemode: "tozero", title: { text: "GB/s", standoff: 6 }, automargin: true }),
    legend: LEGEND,
    margin: { l: 48, r: 16, t: 30, b: 26 },
  }];
}

// Breaks a line where readings are missing, so that a gap is not drawn as a value.
function withGaps(points) {
  const steps = points.slice(1).map(([time], index) => time - points[index][0]);
  const usual = [...steps].sort((a, b) => a - b)[steps.length >> 1];
  return points.flatMap((point, index) => (steps[index] > 5 * usual ? [point, [point[0], null]] : [point]));
}

function readings({ trends, span }, units) {
  const [xaxis, size] = timeAxis(span);
  const series = trends.flatMap((trend) => [trend.high, ...column(trend.lines, "points")]);
  const [unit, scale] = unitFor(largest(series.map((points) => largest(column(points, 1)))), units);
  const trace = (points, settings) => ({
    x: withGaps(points).map(([time]) => time / size),
    y: withGaps(points).map(([, value]) => (value === null ? null : value / scale)),
    mode: points.length < 8 ? "lines+markers" : "lines",
    ...settings,
  });
  const traces = trends.flatMap(({ way, label, lines, mean, low, high }) => {
    const line = (points, name, color) =>
      trace(points, { name: `${name} ${way}`, showlegend: true, line: { color, width: 1.6, dash: way === "tx" ? "dot" : "solid" } });
    if (!mean.length) return lines.map(({ points, label }, index) => line(points, label, PALETTE[index]));
    const edge = { mode: "lines", line: { width: 0 }, hoverinfo: "skip", showlegend: false };
    const own = [tone("hot"), ...PALETTE.slice(2)];
    return [
      trace(low, edge),
      trace(high, { ...edge, fill: "tonexty", fillcolor: `${PALETTE[0]}22` }),
      line(mean, label, PALETTE[0]),
      ...lines.map(({ points, label }, index) => line(points, label, own[index])),
    ];
  });
  return [traces, {
    height: 190,
    xaxis,
    yaxis: axis({ rangemode: "tozero", ticksuffix: ` ${unit}`, hoverformat: ".3~r", fixedrange: true }),
    hovermode: "x unified",
    legend: LEGEND,
    margin: { ...MARGIN, t: 30 },
  }];
}

const CHARTS = {
  steps,
  waiting,
  breakdown,
  ranks,
  timeline,
  flame,
  bandwidth,
  power: (data) => readings(data, [["W", 1]]),
  network: (data) => readings(data, BYTE_UNITS.map(([name, size]) => [`${name}/s`, size])),
};

// The charts that the reader has zoomed into. A live page holds still while there are any.
const zoomed = new Set();

function follow(chart) {
  const whole = String(chart.layout.xaxis?.range);
  chart.on("plotly_relayout", () => {
    const range = chart.layout.xaxis?.range;
    zoomed[String(range) === whole ? "delete" : "add"](chart.id);
    if (!ON_RUN_TIME.includes(chart.id)) return;
    for (const other of ON_RUN_TIME.map((id) => document.getElementById(id))) {
      if (other && String(other.layout.xaxis.range) !== String(range)) Plotly.relayout(other, { "xaxis.range": [...range] });
    }
  });
}

async function draw() {
  zoomed.clear();
  const font = { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: tone("muted") };
  const base = () => ({
    font,
    margin: { ...MARGIN },
    colorway: PALETTE,
    paper_bgcolor: tone("card"),
    plot_bgcolor: tone("card"),
    hoverlabel: { bgcolor: tone("card"), bordercolor: tone("muted"), font: { ...font, color: tone("text") } },
  });
  const data = JSON.parse(document.getElementById("data").textContent);
  await Promise.all(Object.entries(data).map(async ([id, values]) => {
    const [traces, layout] = CHARTS[id](values, data);
    const config = { displayModeBar: false, responsive: true, doubleClick: "reset" };
    follow(await Plotly.newPlot(id, traces, { ...base(), ...layout }, config));
  }));
  document.body.dataset.drawn = Number(document.body.dataset.drawn ?? 0) + 1;
}

async function refresh() {
  if (document.hidden || zoomed.size || !getSelection().isCollapsed) return;
  try {
    const reply = await fetch(location.href, { cache: "no-store" });
    if (!reply.ok) throw new Error(`status ${reply.status}`);
    const next = new DOMParser().parseFromString(await reply.text(), "text/html");
    const main = next.querySelector("main");
    main.querySelector("#evidence")?.toggleAttribute("open", Boolean(document.querySelector("#evidence[open]")));
    const scrolled = scrollY;
    document.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
    document.querySelector("main").replaceWith(main);
    document.title = next.title;
    const age = Number(reply.headers.get("Age")); // The server keeps a costly page for a while.
    if (age >= 5) document.getElementById("connection").textContent = `As of ${age} s ago`;
    await draw();
    scrollTo(0, scrolled);
  } catch (error) {
    document.getElementById("connection").textContent = `Not updating: ${error.message}`;
  }
}

async function start() {
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  await draw();
  const seconds = Number(document.body.dataset.refreshS);
  while (seconds > 0) {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    await refresh();
  }
}

start();
