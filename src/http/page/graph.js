// The pipeline from left to right.

import { short, show, svg, whole } from "./dom.js";

const [WIDTH, HEIGHT, ROW, PASSAGE] = [164, 72, 94, 26];

// Puts each component in a column after all that it reads. An edge that skips a column gets a passage in it.
function arrange(components) {
  const [nodes, columns, edges] = [new Map(), [], []];
  const add = (column, node) => ((columns[column] ??= []).push(node), Object.assign(node, { column }));
  for (const component of components) {
    const column = Math.max(0, ...component.inputs.map((input) => nodes.get(input.from).column + 1));
    const routes = component.inputs.map((input) => {
      const route = [nodes.get(input.from)];
      while (route.at(-1).column < column - 1) route.push(add(route.at(-1).column + 1, { before: [route.at(-1)], size: PASSAGE }));
      return route;
    });
    const node = add(column, { component, before: routes.map((route) => route.at(-1)), size: ROW });
    nodes.set(component.id, node);
    edges.push(...routes.map((route, index) => ({ route: [...route, node], carries: component.inputs[index].carries })));
  }
  // Each node goes as near to the middle of its inputs as its neighbours allow.
  const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
  for (const column of columns) {
    column.forEach((node) => (node.wish = node.before.length ? mean(node.before.map((input) => input.y)) : 0));
    column.sort((a, b) => a.wish - b.wish);
    column.forEach((node, index) => {
      const above = column[index - 1];
      node.y = above ? Math.max(node.wish, above.y + (above.size + node.size) / 2) : node.wish;
    });
    const shift = mean(column.map((node) => node.y - node.wish));
    column.forEach((node) => (node.y -= shift));
  }
  return { nodes: [...nodes.values()], columns, edges };
}

const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

// Text on a plate of its own, which ends at `x` or is centred on it.
function plate(kind, words, x, y, isCentred) {
  const width = words.length * 6.4 + 14;
  const middle = isCentred ? x : x - width / 2;
  return svg(
    "g",
    { class: kind },
    svg("rect", { x: middle - width / 2, y: y - 9, width, height: 18, rx: 9 }),
    svg("text", { x: middle, y: y + 4, "text-anchor": "middle" }, words),
  );
}

function box({ component, x, y }) {
  const { kind, type, name, topic, counts, lag } = component;
  const flag = [[counts.set_aside, "set aside"], [counts.late, "late"]].find(([count]) => count > 0);
  const [heading, total] = {
    source: ["source", `${short(counts.in)} read · lag ${short(lag ?? 0)}`],
    step: [type, `${short(counts.in)} in · ${short(counts.out)} out`],
    sink: [`${type} sink`, `${short(counts.out)} written`],
  }[kind];
  return svg(
    "g",
    { class: `node ${kind}`, transform: `translate(${x} ${y - HEIGHT / 2})` },
    svg("title", {}, `${name}${topic ? `, topic ${topic}` : ""}: ${whole(counts.in)} in, ${whole(counts.out)} out`),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 10 }),
    svg("text", { class: "type", x: 12, y: 21 }, heading),
    svg("text", { class: "name", x: 12, y: 40 }, cut(name, 17)),
    svg("text", { class: "soft", x: 12, y: 59 }, total),
    flag && plate("flag warning", `${short(flag[0])} ${flag[1]}`, WIDTH - 8, 0, false),
  );
}

// `rate` gives how fast one of a component's counts grows, or null while that is unknown.
export function graph(components, rate) {
  const { nodes, columns, edges } = arrange(components);
  const room = document.getElementById("graph").clientWidth;
  const gap = Math.min(Math.max((room - 2 - columns.length * WIDTH) / Math.max(columns.length - 1, 1), 92), 150);
  const all = columns.flat();
  const top = Math.min(...all.map((node) => node.y - node.size / 2));
  all.forEach((node) => Object.assign(node, { x: 1 + node.column * (WIDTH + gap), y: node.y - top }));
  const [width, height] = [columns.length * (WIDTH + gap) - gap + 2, Math.max(...all.map((node) => node.y + node.size / 2))];

  const drawn = edges.map(({ route, carries }) => {
    const [from, last, to] = [route[0], route.at(-2), route.at(-1)];
    const speed = rate(from.component.id, carries === "late" ? "late" : "out");
    const curves = route.slice(1).map((node, index) => {
      const middle = node.x - gap / 2;
      return `C${middle} ${route[index].y} ${middle} ${node.y} ${node.x - 7} ${node.y}${node === to ? "" : `H${node.x + WIDTH}`}`;
    });
    const d = `M${from.x + WIDTH} ${from.y}${curves.join("")}`;
    const words = [carries === "records" ? null : carries, speed == null ? null : `${short(speed)}/s`].filter(Boolean).join(" ");
    return [
      svg("path", { class: `edge ${carries}${speed > 0 ? " flowing" : ""}`, d, "marker-end": "url(#arrow)" }),
      words !== "" && plate(`label${speed > 0 ? "" : " still"}`, words, to.x - gap / 2 - 2, (last.y + to.y) / 2, true),
    ];
  });
  const marker = { id: "arrow", markerUnits: "userSpaceOnUse", markerWidth: 8, markerHeight: 8, refX: 1, refY: 4, orient: "auto" };
  // A long pipeline shrinks a little, and then scrolls.
  const scale = Math.min(Math.max(room / width, 0.7), 1);
  const frame = { width: Math.floor(width * scale), height: Math.ceil(height * scale), viewBox: `0 0 ${width} ${height}` };
  const arrow = svg("marker", marker, svg("path", { d: "M0 0L8 4L0 8Z" }));
  show("graph", svg("svg", frame, arrow, drawn.map(([path]) => path), drawn.map(([, label]) => label), nodes.map(box)));
}
