// The lists of buildings and of zones: sorted, filtered, and shown a page at a time.
"use strict";

const PAGE_ROWS = 30, OWN_COLUMNS = 3;
const COLLATOR = new Intl.Collator(undefined, { numeric: true });

function heading(name) {
  const words = name.replace(/_pct$/, " %").replace(/_deg$/, " °").replace(/m2/g, "m²").replaceAll("_", " ");
  return words[0].toUpperCase() + words.slice(1);
}

function shown(value, column) {
  if (value === null) return "";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number" || column.verbatim) return String(value);
  return Math.abs(value) < 1 && column.name.endsWith("km2") ? value.toPrecision(2) : NUMBER.format(value);
}

class List {
  // `listed(name)` says which of the assessment's fields get a column; a popup has them all.
  constructor(id, content, map, listed) {
    Object.assign(this, { map, section: document.getElementById(id), shapes: new Shapes(content.shapes) });
    const verbatim = ([name, values]) => ({ name, title: name, values, verbatim: true });
    const own = content.own.length ? content.own.map(verbatim) : [verbatim(["id", content.id])];
    const ours = content.ours.map(([name, values]) => ({ name, title: heading(name), values }));
    const place = content.latitude.map((north, i) => (north === null ? null : `${north}, ${content.longitude[i]}`));
    this.ours = new Map(ours.map((column) => [column.name, column]));
    this.fields = [...own, ...ours, verbatim(["Latitude, longitude", place])];
    const first = ["priority", "state", "cell"].map((name) => this.ours.get(name)).filter(Boolean);
    const rest = ours.filter((column) => listed(column.name) && !first.includes(column));
    const names = this.ours.has("cell") ? [] : own.slice(0, OWN_COLUMNS);
    this.columns = [...first, ...names, ...rest, this.fields.at(-1)];
    for (const column of this.columns) column.numeric = column.values.some((value) => typeof value === "number");
    this.length = content.id.length;
    this.keeps = () => true;
    this.roof = null;
  }

  part(selector) {
    return this.section.querySelector(selector);
  }

  value(name, i) {
    return this.ours.get(name)?.values[i];
  }

  facts(i) {
    return this.fields.map((column) => [column.title, shown(column.values[i], column)]);
  }

  start(sortBy, direction) {
    const cells = this.columns.map((column) => {
      column.header = make("th", { class: column.numeric ? "number" : "" }, make("button", {}, column.title));
      column.header.onclick = () => this.sort(column, this.sorted === column ? -this.direction : this.usual(column));
      return column.header;
    });
    this.part("thead").append(make("tr", {}, this.roof ? make("th", {}, "Roof") : "", ...cells));
    const sorter = this.part(".sort");
    sorter.append(...this.columns.map((column) => make("option", {}, `Sort by ${column.title}`)));
    sorter.onchange = () => this.sort(this.columns[sorter.selectedIndex], this.usual(this.columns[sorter.selectedIndex]));
    this.part("input").oninput = () => this.filter();
    this.part(".more").onclick = () => this.extend(PAGE_ROWS);
    this.part(".print").onclick = () => this.print();
    this.sort(this.ours.get(sortBy) ?? this.columns[0], direction);
  }

  // Amounts are wanted largest first, and ranks and names from the start.
  usual(column) {
    return column.numeric && !column.verbatim && column.name !== "priority" ? -1 : 1;
  }

  sort(column, direction) {
    Object.assign(this, { sorted: column, direction });
    for (const each of this.columns) each.header.removeAttribute("aria-sort");
    column.header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    this.part(".sort").selectedIndex = this.columns.indexOf(column);
    const keys = column.keys ?? column.values;
    this.order = Array.from(keys.keys()).sort((a, b) => {
      const first = keys[a], second = keys[b];
      if (first === null || second === null) return (first === null) - (second === null);
      return direction * (typeof first === "string" ? COLLATOR.compare(first, second) : first - second);
    });
    this.filter();
  }

  filter() {
    const words = this.part("input").value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length && !this.texts) {
      const searched = this.fields.slice(0, -1).filter((column) => column.verbatim || !column.values.some((value) => typeof value === "number"));
      this.texts = Array.from({ length: this.length }, (_, i) => searched.map((column) => column.values[i]).join(" ").toLowerCase());
    }
    this.rows = this.order.filter((i) => this.keeps(i) && words.every((word) => this.texts[i].includes(word)));
    this.part("tbody").replaceChildren();
    this.extend(PAGE_ROWS);
  }

  extend(count) {
    const body = this.part("tbody"), from = body.rows.length;
    for (const i of this.rows.slice(from, from + count)) body.append(this.row(i));
    this.part(".more").hidden = body.rows.length === this.rows.length;
    const [listed, matching, all] = [body.rows.length, this.rows.length, this.length].map(NUMBER.format);
    this.part(".count").textContent = `Showing ${listed} of ${matching}` + (matching === all ? "." : ` that match, out of ${all}.`);
  }

  row(i) {
    const cells = this.columns.map((column) => {
      const value = column.values[i], kind = column === this.ours.get("state") ? "state" : column.numeric ? "number" : "";
      const cell = make("td", { class: kind, "data-label": column.title });
      if (kind === "state") cell.append(swatch(stateColour(value)));
      if (value !== null) cell.append(shown(value, column));
      return cell;
    });
    const roof = this.roof?.(i);
    const row = make("tr", { tabindex: 0 }, this.roof ? make("td", { class: "roof" }, ...(roof ? [roof] : [])) : "", ...cells);
    row.onclick = () => getSelection().isCollapsed && this.map.show(this.shapes, i, this.facts(i));
    row.onkeydown = (event) => event.key === "Enter" && row.click();
    return row;
  }

  async print() {
    if (this.rows.length > 1000 && !confirm(`Print all ${NUMBER.format(this.rows.length)} rows? Filter the list to print fewer.`)) return;
    this.extend(Infinity);
    const addresses = new Set([...this.section.querySelectorAll("image")].map((image) => image.getAttribute("href")));
    await Promise.all([...addresses].map((src) => new Promise((done) => Object.assign(new Image(), { onload: done, onerror: done, src }))));
    window.print();
  }
}

const STATE_COLOURS = new Map(DATA.states);
const stateColour = (state) => STATE_COLOURS.get(state) ?? "#878787";

function listBuildings(map) {
  const hidden = ["image", "pitch_deg", "damage_nearby"];
  const list = new List("buildings", DATA.buildings, map, (name) => !hidden.includes(name));
  const state = list.ours.get("state"), states = [...STATE_COLOURS.keys()];
  state.keys = state.values.map((value) => states.indexOf(value));
  const ranked = (i) => list.value("priority", i) !== null;
  const damaged = (i) => ranked(i) && state.values[i] !== "tarped";
  list.roof = (i) => (ranked(i) || list.value("damage_nearby", i)) && picture(list.shapes, i, { pixels: 200, margin: 1.3 });
  const filters = [
    ["All buildings", () => true],
    ["With damage", damaged],
    ["May suit temporary repair", (i) => list.value("temporary_repair", i)],
    ["Damage nearby", (i) => list.value("damage_nearby", i)],
    ...states.map((name) => [`State: ${name}`, (i) => state.values[i] === name]),
  ].filter(([, keeps]) => state.values.some((_, i) => keeps(i)));
  const chooser = list.part(".filter");
  chooser.append(...filters.map(([name]) => make("option", {}, name)));
  chooser.onchange = () => ((list.keeps = filters[chooser.selectedIndex][1]), list.filter());
  list.start("priority", 1);
  return list;
}

function listZones(map) {
  const wanted = /^(buildings|damaged|damaged_pct|damaged_per_km2|tarped|not_observed|sheeting_m2|plywood_panels|people_affected)$/;
  const list = new List("zones", DATA.zones, map, (name) => wanted.test(name));
  list.start("damaged", -1);
  return list;
}
