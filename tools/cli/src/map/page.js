"use strict";
// Text from the fabric reaches the page only through `append` and `textContent`, never as markup.

const MOST_LISTED = 100;
const byId = (id) => document.getElementById(id);
const { nodes, findings, legends, colouring } = JSON.parse(byId("data").textContent);
const svg = document.querySelector("#map svg");
const shapes = [...byId("nodes").children];
const lines = [...byId("links").children];
const whole = svg.getAttribute("viewBox").split(" ").map(Number);
let view = whole;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function look(box) {
  view = box;
  svg.setAttribute("viewBox", box.join(" "));
}

function zoom(factor, x = view[0] + view[2] / 2, y = view[1] + view[3] / 2) {
  const scale = Math.min(Math.max(view[2] * factor, 120), whole[2] * 2) / view[2];
  look([x - (x - view[0]) * scale, y - (y - view[1]) * scale, view[2] * scale, view[3] * scale]);
}

function pointOf(event) {
  return new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
}

/** Brings a node into view, at a size where labels can be read. */
function reveal(index) {
  const box = shapes[index].querySelector("rect").getBBox();
  const pixelsPerUnit = svg.getScreenCTM().a;
  const scale = pixelsPerUnit < 0.6 ? pixelsPerUnit : 1;
  const isInView = box.x >= view[0] && box.x <= view[0] + view[2] && box.y >= view[1] && box.y <= view[1] + view[3];
  if (scale < 1 || !isInView) {
    const [width, height] = [view[2] * scale, view[3] * scale];
    look([box.x - width / 2, box.y - height / 2, width, height]);
  }
}

/** Dims everything but these nodes, their given neighbours and the lines that pass the test. */
function light(lit, near = [], isLit = () => false) {
  const [litSet, nearSet] = [new Set(lit), new Set(near)];
  svg.classList.toggle("focused", lit.length > 0);
  shapes.forEach((shape, index) => {
    shape.classList.toggle("lit", litSet.has(index));
    shape.classList.toggle("near", nearSet.has(index));
  });
  lines.forEach((line) => line.classList.toggle("lit", isLit(Number(line.dataset.a), Number(line.dataset.b))));
}

function nodeButton(index, suffix = "") {
  const onclick = () => {
    showNode(index);
    reveal(index);
  };
  return element("button", { className: "link", onclick }, (nodes[index].name || nodes[index].guid) + suffix);
}

function listed(items, render) {
  const shown = items.slice(0, MOST_LISTED).map((item) => element("p", {}, render(item)));
  const left = items.length - shown.length;
  return left ? [...shown, element("p", { className: "quiet" }, `and ${left} more`)] : shown;
}

function showNode(index) {
  const { name, guid, lids, ports, role } = nodes[index];
  light([index], ports.map(([, peer]) => peer), (a, b) => a === index || b === index);
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const columns = ["Port", "Leads to", "Rate", ...(legends.load ? ["Sends"] : [])];
  const cells = ([port, peer, peerPort, ...rest]) => [String(port), nodeButton(peer, ` [${peerPort}]`), ...rest];
  const rows = ports.map((port) => row("td", cells(port).slice(0, columns.length)));
  const note = role === "missing" ? "Missing from the fabric" : `Subnet manager: ${role}`;
  const own = (findings ?? []).filter((finding) => finding.ports.some(([node]) => node === index));
  byId("details").replaceChildren(
    element("h2", {}, name),
    element("p", { className: "quiet" }, guid + lids.map((lid) => `, LID ${lid}`).join("")),
    ...(role ? [element("p", {}, element("b", {}, note))] : []),
    ...own.map((finding) => findingBox(finding, index)),
    element("table", {}, row("th", columns), ...rows),
  );
}

function lightFinding(finding) {
  const pairs = new Set();
  for (const [node, number] of finding.ports) {
    const cable = nodes[node].ports.find(([port]) => port === number);
    if (cable) pairs.add(`${node} ${cable[1]}`).add(`${cable[1]} ${node}`);
  }
  light(finding.ports.map(([node]) => node), [], (a, b) => pairs.has(`${a} ${b}`));
}

/** A finding, with all its ports or those of one node. */
function findingBox(finding, only) {
  const ports = finding.ports.filter(([node]) => only === undefined || node === only);
  const box = element(
    "details",
    { className: finding.severity },
    element("summary", {}, element("b", {}, `${finding.severity} ${finding.check}: `), finding.summary),
    element("p", {}, element("b", {}, "Remedy: "), finding.remedy),
    ...listed(finding.commands, (command) => element("code", {}, command)),
    ...listed(ports, ([node, port]) => nodeButton(node, ` [${port}]`)),
    ...listed(finding.evidence, (line) => element("span", { className: "quiet" }, line)),
  );
  if (only === undefined) box.ontoggle = () => (box.open ? lightFinding(finding) : light([]));
  return box;
}

function matches(node, query) {
  const lid = /^(?:lid\s*)?(\d+|0x[\da-f]+)$/.exec(query);
  const digits = query.replace(/^0x0*|:/g, "");
  return (
    node.name.toLowerCase().includes(query) ||
    node.role === query ||
    (lid !== null && node.lids.includes(Number(lid[1]))) ||
    (digits.length >= 5 && [node.guid, ...node.portGuids].some((guid) => guid.includes(digits))) ||
    node.ports.some((port) => port[3].toLowerCase() === query)
  );
}

function search(text) {
  byId("search").value = text;
  const query = text.trim().toLowerCase();
  const found = query ? [...nodes.keys()].filter((index) => matches(nodes[index], query)) : [];
  if (found.length === 1) {
    showNode(found[0]);
    reveal(found[0]);
    return;
  }
  const hasRate = (a, b) => nodes[a].ports.some(([, peer, , rate]) => peer === b && rate.toLowerCase() === query);
  light(found, [], hasRate);
  const title = query ? element("h2", {}, `${found.length} nodes match`) : element("p", { className: "quiet" }, "Click a node for its ports. Drag to move, scroll to zoom.");
  byId("details").replaceChildren(title, ...listed(found, (index) => nodeButton(index)));
}

function watchPointer() {
  let grabbed = null;
  let travel = 0;
  svg.onpointerdown = (event) => {
    [grabbed, travel] = [pointOf(event), 0];
  };
  window.onpointerup = () => {
    grabbed = null;
  };
  window.onpointermove = (event) => {
    if (!grabbed) return;
    const point = pointOf(event);
    travel += Math.abs(event.movementX) + Math.abs(event.movementY);
    look([view[0] + grabbed.x - point.x, view[1] + grabbed.y - point.y, view[2], view[3]]);
  };
  svg.onclick = (event) => {
    if (travel > 4) return;
    const index = shapes.indexOf(event.target.closest("#nodes > g"));
    if (index < 0) search("");
    else showNode(index);
  };
  svg.onwheel = (event) => {
    event.preventDefault();
    const { x, y } = pointOf(event);
    zoom(Math.exp(Math.max(-0.4, Math.min(0.4, event.deltaY / 300))), x, y);
  };
}

function colourBy(name) {
  byId("colouring").value = name;
  Object.keys(legends).forEach((other) => svg.classList.toggle(`by-${other}`, other === name));
  const entries = legends[name].map(([colour, text, query]) => {
    const mark = element("i", {});
    mark.style.background = colour;
    if (!query) return element("span", {}, mark, text);
    return element("button", { className: "link", onclick: () => search(query) }, mark, text);
  });
  byId("rates").replaceChildren(...entries);
}

const TITLES = { rate: "Rates", load: "Load", wait: "Blocking" };
byId("colouring").append(...Object.keys(legends).map((name) => new Option(TITLES[name], name)));
byId("colouring").hidden = !legends.load;
byId("colouring").onchange = (event) => colourBy(event.target.value);
colourBy(colouring);
if (findings) {
  const boxes = findings.map((finding) => findingBox(finding));
  // Only a live fabric has loads.
  const none = legends.load ? "The doctor found nothing wrong." : "The cabling is as expected.";
  byId("findings").append(element("h2", {}, boxes.length ? "Findings" : none), ...boxes);
}
watchPointer();
byId("zoom-in").onclick = () => zoom(1 / 1.5);
byId("zoom-out").onclick = () => zoom(1.5);
byId("fit").onclick = () => look(whole);
byId("search").oninput = (event) => search(event.target.value);
// A link such as fabric.html#leaf-1 opens with that search.
window.onhashchange = () => search(new URLSearchParams(`q=${location.hash.slice(1)}`).get("q"));
window.onhashchange();
