// A small chart of the last minutes.

import { html, short, show, span, svg, whole } from "./dom.js";

const [HEIGHT, LEFT, TOP, BOTTOM] = [104, 38, 8, 86];

// The next number up whose half is round too.
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 6, 8, 10].map((factor) => factor * power).find((bound) => bound >= value);
}

// Each series is a field of the points, its unit, and its colour.
export function chart(id, points, series) {
  const width = Math.max(document.getElementById(id).clientWidth, 200);
  const end = points.at(-1)?.at ?? 0;
  const length = Math.max(end - (points[0]?.at ?? 0), 30000);
  const most = ceiling(Math.max(0, ...series.flatMap(([field]) => points.map((point) => point[field] ?? 0))));
  const x = (at) => (width - 2 - ((end - at) / length) * (width - LEFT - 2)).toFixed(1);
  const y = (value) => (BOTTOM - (value / most) * (BOTTOM - TOP)).toFixed(1);

  const grid = [0, most / 2, most].flatMap((value) => [
    svg("path", { class: "grid", d: `M${LEFT} ${y(value)}H${width}` }),
    svg("text", { class: "soft", x: LEFT - 7, y: y(value), dy: 4, "text-anchor": "end" }, short(value)),
  ]);
  const lines = series.flatMap(([field, , tone]) => {
    const known = points.filter((point) => point[field] != null);
    if (known.length === 0) return [];
    const d = `M${known.map((point) => `${x(point.at)} ${y(point[field])}`).join("L")}h0`;
    return [
      svg("path", { class: `area ${tone}`, d: `${d}V${BOTTOM}H${x(known[0].at)}Z` }),
      svg("path", { class: `line ${tone}`, d }),
    ];
  });
  const figures = series.map(([field, unit, tone]) => {
    const last = points.findLast((point) => point[field] != null);
    return html("div", { class: tone }, html("b", {}, last ? whole(Math.round(last[field])) : "–"), html("span", {}, unit));
  });
  const ends = [
    svg("text", { class: "soft", x: LEFT, y: HEIGHT - 2 }, `${span(length)} ago`),
    svg("text", { class: "soft", x: width, y: HEIGHT - 2, "text-anchor": "end" }, "now"),
  ];
  show(id, html("div", { class: "figures" }, figures), svg("svg", { width, height: HEIGHT, "aria-hidden": true }, grid, lines, ends));
}
