// The server's diagram, with a card laid over each unknown's node; its zoom and pan; and marks on its nodes.

import { $, make } from "./asking.js";

const MARGIN = 16, PRINTED = 660; // pixels around the diagram, and across a sheet of paper
const LEGIBLE = 0.45, LARGEST_FIT = 1.25; // scales
const DRAG = 6; // pixels that a pressed mouse may stray and still click
const viewport = $("viewport"), canvas = $("canvas");
let drawn = "", size = { width: 1, height: 1 }, scale = 1, fitted = true, dragged = 0;
let nodes = [];
let cards = []; // the server's, each with its node's `name` and `group`, and its own `element`

export const variableOf = (name) => name.replace(/\[.*\]$/, "");

export function draw(reply, onState, onNode) {
  const key = JSON.stringify([reply.svg, reply.cards]);
  if (key === drawn) return;
  drawn = key;
  canvas.innerHTML = reply.svg;
  const svg = canvas.firstElementChild;
  size = { width: svg?.width.baseVal.value ?? 1, height: svg?.height.baseVal.value ?? 1 };
  nodes = [...canvas.querySelectorAll(".node")];
  cards = [];
  const offered = new Map(Object.entries(reply.cards));
  for (const group of nodes) {
    const name = group.dataset.name, card = offered.get(name);
    group.onclick = () => onNode(name, card);
    const hasRoom = group.firstChild.hasAttribute("rx") && group.firstChild.tagName === "rect"; // a merged node has none
    if (card && hasRoom) cards.push({ ...card, name, group, element: cardElement(card, group, onState) });
  }
  canvas.append(make("div", { id: "cards" }, ...cards.map((card) => card.element)));
  canvas.style.setProperty("--print-zoom", Math.min(PRINTED / size.width, PRINTED / size.height, 1));
  const height = size.height * Math.min(LARGEST_FIT, innerWidth / size.width) + 2 * MARGIN;
  $("stage").style.setProperty("--height", `${height}px`);
  fitted ? fit() : zoom(1);
}

function cardElement(card, group, onState) {
  group.classList.toggle("carded", card.states.length > 0 || !group.classList.contains("observed"));
  const [x, y, width, height] = ["x", "y", "width", "height"].map((key) => group.firstChild[key].baseVal.value);
  const rows = card.states.map((state, place) => {
    const track = make("span", { className: "track" }, make("span", { className: "bar" }));
    const onclick = (event) => onState(card.subject, card.values[place], event.shiftKey);
    return make("button", { title: state, onclick }, make("span", {}, state), track, make("span"));
  });
  const element = make("div", { className: rows.length ? "card" : "card pictured" }, ...rows);
  element.dataset.name = group.dataset.name;
  element.style.cssText = `left:${x}px;top:${y + height - card.height}px;width:${width}px;height:${card.height - 5}px`;
  return element;
}

export const hasCards = () => cards.length > 0;

// A probability is never rounded to certainty.
function rounded(probability, places) {
  const text = probability.toFixed(places), least = 10 ** -places;
  if (probability === 0 || probability > 1 - 1e-12) return String(Math.round(probability));
  return +text === 0 ? `<${String(least).slice(1)}` : +text === 1 ? `>${String(1 - least).slice(1)}` : text;
}

export function fill(contents, exact, evidence) {
  const unquoted = (text) => text?.replace(/^"(.*)"$/, "$1");
  const severed = new Set();
  for (const { name, subject, values, element, group } of cards) {
    const given = evidence.find((item) => item.subject === subject && ["value", "do"].includes(item.kind));
    const chosen = values.map(unquoted).indexOf(unquoted(given?.value));
    const content = Object.hasOwn(contents, name) ? contents[name] : null;
    if (given?.kind === "do") severed.add(name);
    for (const part of [element, group]) {
      part.classList.toggle("fixed", given?.kind === "value");
      part.classList.toggle("forced", given?.kind === "do");
    }
    if (!values.length) {
      element.innerHTML = content?.picture ?? "";
      element.append(content?.caption ?? given?.text ?? "");
      continue;
    }
    [...element.children].forEach((row, place) => {
      const probability = content?.[place] ?? (chosen < 0 ? undefined : Number(place === chosen));
      row.ariaPressed = place === chosen;
      row.querySelector(".bar").style.width = `${100 * (probability ?? 0)}%`;
      const text = probability === undefined ? "" : rounded(probability, exact ? 3 : 2);
      if (row.lastChild.textContent !== text) row.lastChild.textContent = text;
    });
  }
  for (const edge of canvas.querySelectorAll(".edge")) edge.classList.toggle("severed", severed.has(edge.dataset.to));
}

// The nodes for a variable or an element. An element that is not drawn has those of its variable.
function nodesFor(name) {
  const copies = nodes.filter((node) => variableOf(node.dataset.name) === variableOf(name));
  const own = copies.filter((node) => node.dataset.name === name);
  return name !== variableOf(name) && own.length ? own : copies;
}

// Of a chain's slices, the middle one.
const nodeNamed = (name) => nodes.find((node) => node.dataset.name === variableOf(name)) ?? nodesFor(name)[0];

// Gives this class to the nodes for these names alone, with their cards and edges.
export function mark(className, names) {
  const marked = new Set(names.flatMap(nodesFor).map((node) => node.dataset.name));
  for (const part of canvas.querySelectorAll(".node, .card, .edge")) {
    const { name, from, to } = part.dataset;
    part.classList.toggle(className, [name, from, to].some((own) => marked.has(own)));
  }
}

// Draws a line behind the nodes for each pair of names, in place of the last ones.
export function join(pairs) {
  canvas.querySelectorAll(".fill-in").forEach((line) => line.remove());
  for (const ends of pairs.map((pair) => pair.map(nodeNamed)).filter((ends) => ends.every(Boolean))) {
    const centres = ends.map((node) => node.firstChild.getBBox()).map((box) => [box.x + box.width / 2, box.y + box.height / 2]);
    const line = document.createElementNS("http://www.w3.org/2000/svg", "path");
    line.setAttribute("class", "fill-in");
    line.setAttribute("d", `M${centres.join(" ")}`);
    nodes[0].before(line);
  }
}

// Selects a node, and brings it to the middle at a size that can be read.
export function open(name) {
  const node = nodeNamed(name), box = node?.getBBox();
  if (!node) return;
  node.onclick();
  if (scale < LEGIBLE) zoom(1 / scale);
  viewport.scrollTo((box.x + box.width / 2) * scale - viewport.clientWidth / 2, (box.y + box.height / 2) * scale - viewport.clientHeight / 2);
}

function setScale(value) {
  scale = value;
  viewport.classList.toggle("distant", scale < LEGIBLE);
  canvas.style.transform = `scale(${scale})`;
  $("sizer").style.cssText = `width:${size.width * scale}px;height:${size.height * scale}px`;
}

function fit() {
  fitted = true;
  const across = (viewport.offsetWidth - MARGIN) / size.width, down = (viewport.offsetHeight - MARGIN) / size.height;
  setScale(Math.min(across, down, LARGEST_FIT));
}

// The point under (x, y) stays there.
function zoom(factor, x, y) {
  const frame = viewport.getBoundingClientRect(), before = canvas.getBoundingClientRect(), old = scale;
  x ??= frame.x + frame.width / 2;
  y ??= frame.y + frame.height / 2;
  fitted = false;
  setScale(Math.min(Math.max(scale * factor, 0.03), 4));
  const after = canvas.getBoundingClientRect();
  viewport.scrollBy(after.x + ((x - before.x) * scale) / old - x, after.y + ((y - before.y) * scale) / old - y);
}

$("fit").onclick = fit;
$("zoom-in").onclick = () => zoom(1.4);
$("zoom-out").onclick = () => zoom(1 / 1.4);
new ResizeObserver(() => fitted && fit()).observe(viewport);

// Nobody means to choose a state that is too small to read, so such a click zooms in.
viewport.addEventListener("click", (event) => {
  if (scale >= LEGIBLE || !event.detail || dragged >= DRAG) return;
  event.stopPropagation();
  zoom(0.9 / scale, event.clientX, event.clientY);
}, { capture: true });

// A pinch on a trackpad also arrives as a wheel with Ctrl held.
viewport.onwheel = (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(Math.exp(-Math.min(Math.max(event.deltaY, -30), 30) / 120), event.clientX, event.clientY);
};

// A finger scrolls by itself. Once a mouse has dragged some way, capturing it keeps its release from being a click.
viewport.onpointerdown = () => (dragged = 0);
viewport.onpointermove = (event) => {
  if (event.pointerType !== "mouse" || event.buttons !== 1) return;
  dragged += Math.hypot(event.movementX, event.movementY);
  if (dragged < DRAG) return;
  viewport.setPointerCapture(event.pointerId);
  viewport.scrollBy(-event.movementX, -event.movementY);
};
