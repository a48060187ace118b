// Builds elements and words. A string is only ever appended as a text node, so nothing from a record becomes markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Leaves alone what has not changed, and what the reader has selected.
export function show(id, ...children) {
  const place = document.getElementById(id) ?? document.querySelector(id);
  const next = fill(place.cloneNode(false), {}, children);
  const selection = getSelection();
  if (next.isEqualNode(place) || (!selection.isCollapsed && selection.containsNode(place, true))) return;
  place.replaceChildren(...next.childNodes);
}

export const pill = (tone, text) => html("span", { class: `pill ${tone}` }, text);

export const soft = (text) => html("span", { class: "soft" }, text);

export const whole = (value) => value.toLocaleString("en-US");

const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
export const short = (value) => compact.format(value < 10 ? Math.round(value * 10) / 10 : Math.round(value));

export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export const clock = (time) => time.replace("T", " ").replace(/\.\d+Z$/, "");

export function span(millis) {
  const seconds = Math.floor(millis / 1000);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)}${unit}`;
}

// Each column is a heading, a class, and what it shows of a row.
export function table(columns, rows, nothing) {
  if (rows.length === 0) return html("p", { class: "soft" }, nothing);
  const head = html("tr", {}, columns.map(([heading, kind]) => html("th", { class: kind }, heading)));
  const body = rows.map((row) => html("tr", {}, columns.map(([, kind, cell]) => html("td", { class: kind }, cell(row)))));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, body));
}
