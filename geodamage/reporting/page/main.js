// Putting the page together.
"use strict";

const area = (size) => `${size < 1 ? size.toPrecision(2) : NUMBER.format(size)} ${DATA.unit}`;

function damageFacts(i) {
  return [
    ["Class", DATA.classes[damage.kind[i]].name],
    ["Area", area(damage.size[i])],
    ["Confidence", damage.confidence[i]?.toFixed(2) ?? ""],
    ["Image", damage.images[damage.image[i]]],
    ["Review", decisions.get(damage.id[i]) ?? ""],
    ["Id", damage.id[i]],
  ];
}

function showMistakes(map) {
  const shapes = new Shapes(DATA.mistakes.shapes);
  DATA.mistakes.facts.forEach(([kind, image, name, size], i) => {
    const view = picture(shapes, i, { pixels: 240, margin: 2, least: 120, colour: DATA.mistakes.colours[kind], alone: true });
    const figure = make("figure", {}, view, make("figcaption", {}, `${name}, ${area(size)}, ${image}`));
    figure.onclick = () => map.show(shapes, i);
    document.getElementById(kind).append(figure);
  });
  for (const gallery of document.querySelectorAll(".gallery:empty")) gallery.append("None.");
}

const damageMap = new DamageMap();
const review = damage.id.length > superseded.size && new Review(() => damageMap.redraw());
const coverage = new Shapes(DATA.coverage);
damageMap.markSites(coverage, DATA.images);
damageMap.add({ shapes: coverage, colour: () => "#39414a", fill: 0, width: 1 }, "ground seen");
if (DATA.zones) {
  const zones = listZones(damageMap);
  const colour = (i) => {
    const share = zones.value("damaged_pct", i);
    return share === null ? stateColour(null) : DATA.density.find(([most]) => share <= most)[1];
  };
  damageMap.add({ shapes: zones.shapes, colour, fill: 0.25, width: 1.5, facts: (i) => zones.facts(i) }, "zones, by share damaged", null, false);
}
if (DATA.buildings) {
  const list = listBuildings(damageMap), colour = (i) => stateColour(list.value("state", i));
  damageMap.add({ shapes: list.shapes, colour, fill: 0.12, width: 2.5, facts: (i) => list.facts(i) }, "buildings, by state");
}
DATA.classes.forEach(({ name, colour, outline }, kind) => {
  const own = (i) => damage.kind[i] === kind && stands(i) && colour;
  // The model's outlines would hide the states of the listed buildings.
  damageMap.add({ shapes: damageShapes, colour: own, fill: outline ? 0.08 : 0.3, width: 1.25, facts: damageFacts }, name, colour, !(outline && DATA.buildings));
});
damageMap.redraw();
if (DATA.mistakes) showMistakes(damageMap);
matchMedia("print").addEventListener("change", () => damageMap.refit());
document.body.dataset.ready = "true";
