// Outlines in the map's pixels, and pictures of them cut from its tiles.
"use strict";

const SVG = "http://www.w3.org/2000/svg";
for (const imagery of [DATA.after, DATA.before].filter(Boolean)) imagery.names = new Set(imagery.names);

// Text only ever enters the page as text nodes and attribute values.
function make(tag, attributes = {}, ...children) {
  const drawn = ["svg", "image", "path"].includes(tag);
  const element = drawn ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function swatch(colour) {
  return make("i", { style: `background: ${colour}` });
}

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

function tileAddress(level, column, row, imagery = DATA.after) {
  const name = `${level}/${column}_${row}`;
  return imagery.names.has(name) ? `${imagery.folder}/${name}.jpg` : null;
}

class Shapes {
  constructor({ rings, points, steps }) {
    this.length = rings.length;
    this.firstRing = new Uint32Array(rings.length + 1);
    this.firstPoint = new Uint32Array(points.length + 1);
    rings.forEach((count, i) => (this.firstRing[i + 1] = this.firstRing[i] + count));
    points.forEach((count, i) => (this.firstPoint[i + 1] = this.firstPoint[i] + 2 * count));
    const xy = (this.xy = new Float64Array(steps.length));
    for (let i = 0; i < xy.length; i++) xy[i] = (i > 1 ? xy[i - 2] : 0) + steps[i] / DATA.steps;
    const boxes = (this.boxes = new Float64Array(4 * this.length));
    for (let i = 0; i < this.length; i++) {
      let left = Infinity, top = Infinity, right = -Infinity, bottom = -Infinity;
      const end = this.firstPoint[this.firstRing[i + 1]];
      for (let at = this.firstPoint[this.firstRing[i]]; at < end; at += 2) {
        left = Math.min(left, xy[at]), right = Math.max(right, xy[at]);
        top = Math.min(top, xy[at + 1]), bottom = Math.max(bottom, xy[at + 1]);
      }
      boxes.set([left, top, right, bottom], 4 * i);
    }
  }

  box(i) {
    return [...this.boxes.subarray(4 * i, 4 * i + 4)];
  }

  within([left, top, right, bottom]) {
    const found = [], b = this.boxes;
    for (let i = 0, at = 0; i < this.length; i++, at += 4) {
      if (b[at] <= right && b[at + 2] >= left && b[at + 1] <= bottom && b[at + 3] >= top) found.push(i);
    }
    return found;
  }

  // Coordinates are made relative first: browsers draw in single precision.
  trace(i, pen, left, top, scale = 1) {
    for (let ring = this.firstRing[i]; ring < this.firstRing[i + 1]; ring++) {
      const start = this.firstPoint[ring];
      for (let at = start; at < this.firstPoint[ring + 1]; at += 2) {
        const x = (this.xy[at] - left) * scale, y = (this.xy[at + 1] - top) * scale;
        at === start ? pen.moveTo(x, y) : pen.lineTo(x, y);
      }
    }
  }

  path(i, left, top) {
    let text = "";
    this.trace(i, { moveTo: (x, y) => (text += `M${x} ${y}`), lineTo: (x, y) => (text += `L${x} ${y}`) }, left, top);
    return text;
  }
}

const damage = DATA.damage;
const damageShapes = new Shapes(damage.shapes);
const superseded = new Set(damage.superseded);
const decisions = new Map(Object.entries(damage.decisions));
const stands = (i) => decisions.get(damage.id[i]) !== "rejected" && !superseded.has(i);
const damageColour = (i) => DATA.classes[damage.kind[i]].colour;

// A square picture around one shape, about `pixels` wide, with the damage in it unless `alone`.
function picture(shapes, i, { pixels, margin, least = 0, colour = "#fff", alone = false }) {
  const [x0, y0, x1, y1] = shapes.box(i);
  const side = Math.ceil(Math.max(margin * Math.max(x1 - x0, y1 - y0), least, 48));
  const left = Math.round((x0 + x1 - side) / 2), top = Math.round((y0 + y1 - side) / 2);
  const svg = make("svg", { class: "picture", viewBox: `0 0 ${side} ${side}`, preserveAspectRatio: "xMidYMid slice", role: "img", "aria-label": "Seen from above" });
  const level = Math.min(DATA.tiles.top, Math.max(0, Math.floor(Math.log2(side / pixels))));
  const span = DATA.tiles.size * 2 ** level;
  for (let row = Math.floor(top / span); row * span < top + side; row++) {
    for (let column = Math.floor(left / span); column * span < left + side; column++) {
      const href = tileAddress(level, column, row);
      const size = span + side / pixels; // a little over, so that no seam shows
      if (href) svg.append(make("image", { href, x: column * span - left, y: row * span - top, width: size, height: size }));
    }
  }
  svg.append(make("path", { d: shapes.path(i, left, top), stroke: colour }));
  // The neighbours' outlines would hide which roof is meant.
  const onRoofs = (each) => stands(each) && !DATA.classes[damage.kind[each]].outline;
  for (const each of alone ? [] : damageShapes.within([left, top, left + side, top + side]).filter(onRoofs)) {
    svg.append(make("path", { d: damageShapes.path(each, left, top), stroke: damageColour(each) }));
  }
  return svg;
}
