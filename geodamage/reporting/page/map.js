// The map: imagery tiles, with the outlines drawn on canvases tile by tile.
"use strict";

const CLOSEST_ZOOM = 3; // zoom 0 has one screen pixel for each of the imagery's
const SPECK = 6; // screen pixels
const BLANK = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==";
const toBounds = ([left, top, right, bottom]) => L.latLngBounds([-bottom, left], [-top, right]);

class DamageMap {
  constructor() {
    const whole = (this.whole = toBounds([0, 0, DATA.width, DATA.height]));
    const minZoom = -DATA.tiles.top - 2;
    this.map = L.map("map", {
      crs: L.CRS.Simple, minZoom, maxZoom: CLOSEST_ZOOM, zoomSnap: 0.25,
      attributionControl: false, fadeAnimation: false, scrollWheelZoom: false,
    }).fitBounds(whole);
    // The wheel scrolls the page until the map has been clicked.
    this.map.on("focus", () => this.map.scrollWheelZoom.enable());
    this.map.on("blur", () => this.map.scrollWheelZoom.disable());
    const options = { tileSize: DATA.tiles.size, minZoom, maxZoom: CLOSEST_ZOOM, bounds: whole };
    this.addImagery(DATA.after, options);
    if (DATA.before) this.addSwipe(this.addImagery(DATA.before, options));
    this.layers = [];
    this.overlay = L.gridLayer({ ...options, bounds: undefined, zIndex: 2 });
    this.overlay.createTile = (place) => this.draw(place);
    if (DATA.resolution) this.addScale();
    this.map.on("click", (event) => this.identify(event.latlng));
  }

  addImagery(imagery, options) {
    const layer = L.tileLayer("", { ...options, minNativeZoom: -DATA.tiles.top, maxNativeZoom: 0 });
    layer.getTileUrl = ({ x, y, z }) => tileAddress(-z, x, y, imagery) ?? BLANK;
    return layer.addTo(this.map);
  }

  // The earlier imagery shows left of a line, which the slider or a drag moves.
  addSwipe(before) {
    const slider = document.getElementById("swipe"), frame = this.map.getContainer();
    const line = frame.appendChild(make("div", { id: "divider" }));
    const clip = () => {
      const size = this.map.getSize(), { x, y } = this.map.containerPointToLayerPoint([0, 0]);
      const right = x + (size.x * slider.value) / 100, bottom = y + size.y;
      before.getContainer().style.clipPath = `polygon(${x}px ${y}px, ${right}px ${y}px, ${right}px ${bottom}px, ${x}px ${bottom}px)`;
      line.style.left = `${slider.value}%`;
    };
    L.DomEvent.disableClickPropagation(line);
    line.onpointerdown = (event) => line.setPointerCapture(event.pointerId);
    line.onpointermove = (event) => {
      if (!line.hasPointerCapture(event.pointerId)) return;
      const { left, width } = frame.getBoundingClientRect();
      slider.value = (100 * (event.clientX - left)) / width;
      clip();
    };
    this.map.on("move resize viewreset", (slider.oninput = clip));
    clip();
  }

  // Images far apart are specks on the whole map, so each has a marker until it can be seen.
  markSites(shapes, names) {
    const sites = names.map((name, i) => {
      const bounds = toBounds(shapes.box(i));
      const marker = L.circleMarker(bounds.getCenter(), { radius: 7, color: "#c0392b", className: "site" });
      marker.bindTooltip(make("span", {}, name), { permanent: names.length <= 12 });
      return { marker: marker.on("click", () => this.map.fitBounds(bounds)), side: bounds.getEast() - bounds.getWest() };
    });
    const update = () => {
      for (const { marker, side } of sites) side * 2 ** this.map.getZoom() < SPECK ? marker.addTo(this.map) : marker.remove();
    };
    this.map.on("zoomend", update);
    update();
  }

  addScale() {
    this.map.distance = (from, to) => L.CRS.Simple.distance(from, to) * DATA.resolution;
    L.control.scale({ imperial: false }).addTo(this.map);
  }

  // A layer has `shapes`, `colour(i)` (none hides it), `fill`, `width` and `facts(i)`.
  add(layer, label, colour, shown = true) {
    const box = make("input", { type: "checkbox" });
    layer.shown = box.checked = shown;
    box.onchange = () => ((layer.shown = box.checked), this.redraw());
    document.getElementById("layers").append(make("label", {}, box, " ", colour ? swatch(colour) : "", label));
    this.layers.push(layer);
  }

  redraw() {
    this.map.hasLayer(this.overlay) ? this.overlay.redraw() : this.overlay.addTo(this.map);
  }

  draw({ x, y, z }) {
    const size = DATA.tiles.size, scale = 2 ** z, span = size / scale, edge = 4 / scale;
    const density = Math.min(2, devicePixelRatio), left = x * span, top = y * span;
    const canvas = make("canvas", { width: size * density, height: size * density });
    const pen = canvas.getContext("2d");
    pen.scale(density, density);
    pen.lineJoin = "round";
    for (const layer of this.layers.filter((each) => each.shown)) {
      const { shapes } = layer, boxes = shapes.boxes;
      pen.lineWidth = layer.width;
      let last;
      for (const i of shapes.within([left - edge, top - edge, left + span + edge, top + span + edge])) {
        const colour = layer.colour(i);
        if (!colour) continue;
        if (colour !== last) pen.fillStyle = pen.strokeStyle = last = colour;
        const width = (boxes[4 * i + 2] - boxes[4 * i]) * scale, height = (boxes[4 * i + 3] - boxes[4 * i + 1]) * scale;
        if (width < 4 && height < 4) {
          const dot = Math.max(layer.width, width, height);
          pen.fillRect((boxes[4 * i] - left) * scale, (boxes[4 * i + 1] - top) * scale, dot, dot);
          continue;
        }
        pen.beginPath();
        shapes.trace(i, pen, left, top, scale);
        pen.stroke();
        // From afar a colour must fill its shape to show; up close it would hide the roof.
        pen.globalAlpha = width < 24 ? Math.min(1, 4 * layer.fill) : layer.fill;
        pen.fill("evenodd");
        pen.globalAlpha = 1;
      }
    }
    return canvas;
  }

  identify(place) {
    const x = place.lng, y = -place.lat, pen = make("canvas").getContext("2d");
    for (const layer of this.layers.filter((each) => each.shown && each.facts).reverse()) {
      for (const i of layer.shapes.within([x, y, x, y]).filter(layer.colour)) {
        pen.beginPath();
        layer.shapes.trace(i, pen, x, y);
        if (pen.isPointInPath(0, 0, "evenodd")) return this.tell(place, layer.facts(i));
      }
    }
  }

  tell(place, facts) {
    const rows = facts.filter(([, value]) => value !== "").map(([name, value]) => make("tr", {}, make("td", {}, name), make("td", {}, value)));
    L.popup({ maxHeight: 220 }).setLatLng(place).setContent(make("table", {}, ...rows)).openOn(this.map);
  }

  show(shapes, i, facts) {
    if (!Number.isFinite(shapes.box(i)[0])) return;
    const bounds = toBounds(shapes.box(i));
    this.map.getContainer().scrollIntoView({ block: "center" });
    this.map.fitBounds(bounds.pad(1), { animate: false, maxZoom: 1 });
    if (facts) this.tell([bounds.getNorth(), bounds.getCenter().lng], facts);
  }

  // Paper is another size than the screen, and the same ground should fill it.
  refit() {
    const view = this.map.getBounds(), wanted = view.contains(this.whole) ? this.whole : view;
    this.map.invalidateSize({ pan: false }).fitBounds(wanted, { animate: false });
  }
}
