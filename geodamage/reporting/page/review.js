// Stepping through detections from the least confident, and saving the decisions.
"use strict";

const DECISIONS = ["accepted", "rejected"];

class Review {
  constructor(onClose) {
    this.dialog = document.getElementById("review");
    // What a person drew has no confidence, and comes later. Outlines are many, and come last.
    const confidence = (i) => (damage.confidence[i] ?? 2) + 3 * DATA.classes[damage.kind[i]].outline;
    this.order = Array.from(damage.id.keys()).filter((i) => !superseded.has(i)).sort((a, b) => confidence(a) - confidence(b));
    this.classes = new Map(damage.id.map((id, i) => [id, DATA.classes[damage.kind[i]].name]));
    this.applied = this.saved = this.text();
    this.storageKey = `geodamage-review ${DATA.review.damage}`;
    this.recover();
    this.actions = {
      a: () => this.decide("accepted"),
      r: () => this.decide("rejected"),
      u: () => this.decide(null),
      arrowleft: () => this.go(this.at - 1),
      arrowright: () => this.go(this.at + 1),
      h: () => this.part("picture").classList.toggle("bare"),
      s: () => this.save(),
      o: () => this.part("file").click(),
      escape: () => this.dialog.close(),
    };
    this.dialog.onkeydown = (event) => {
      const action = this.actions[event.key.toLowerCase()];
      const held = event.repeat && !event.key.startsWith("Arrow");
      if (!action || held || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    };
    for (const button of this.dialog.querySelectorAll("[data-key]")) button.onclick = this.actions[button.dataset.key];
    this.part("file").onchange = ({ target }) => target.files[0]?.text().then((text) => ((target.value = ""), this.open(text)));
    this.dialog.onclose = () => (this.count(), onClose());
    document.getElementById("start-review").onclick = () => this.start();
    addEventListener("beforeunload", (event) => this.text() !== this.saved && event.preventDefault());
    this.count();
  }

  part(name) {
    return document.getElementById(`review-${name}`);
  }

  text() {
    const sorted = Object.fromEntries([...decisions].sort());
    const classes = Object.fromEntries(Object.keys(sorted).map((id) => [id, this.classes.get(id)]));
    return JSON.stringify({ ...DATA.review, decisions: sorted, classes }, null, 1) + "\n";
  }

  // The browser keeps what was changed here through a reload or a rebuild, if it allows that.
  remember() {
    const applied = new Map(Object.entries(damage.decisions));
    const changed = [...new Set([...applied.keys(), ...decisions.keys()])].filter((id) => applied.get(id) !== decisions.get(id));
    try {
      localStorage.setItem(this.storageKey, JSON.stringify(changed.map((id) => [id, decisions.get(id)])));
    } catch {}
  }

  recover() {
    try {
      for (const [id, decision] of JSON.parse(localStorage.getItem(this.storageKey)) ?? []) {
        if (this.classes.has(id)) decision ? decisions.set(id, decision) : decisions.delete(id);
      }
    } catch {}
  }

  count() {
    const pending = this.text() !== this.applied ? " The totals do not include the latest: save them, and run again with --review." : "";
    this.part("count").textContent = `${NUMBER.format(decisions.size)} of ${NUMBER.format(this.order.length)} decided.${pending}`;
  }

  start() {
    this.dialog.showModal();
    this.go(Math.max(0, this.order.findIndex((i) => !decisions.has(damage.id[i]))));
  }

  go(at) {
    this.at = Math.min(Math.max(at, 0), this.order.length - 1);
    const i = this.order[this.at], decision = decisions.get(damage.id[i]);
    const view = { pixels: 700, margin: 2.5, least: DATA.resolution ? 12 / DATA.resolution : 200, colour: damageColour(i), alone: true };
    this.part("picture").replaceChildren(picture(damageShapes, i, view));
    this.part("place").textContent = `${NUMBER.format(this.at + 1)} of ${NUMBER.format(this.order.length)}`;
    const facts = damageFacts(i).slice(1, 4).filter(([, value]) => value).map(([name, value]) => `${name.toLowerCase()} ${value}`);
    this.part("facts").replaceChildren(
      swatch(damageColour(i)), make("b", {}, DATA.classes[damage.kind[i]].name), `, ${facts.join(", ")}: `, make("b", {}, decision ?? "undecided"),
    );
  }

  decide(decision) {
    const id = damage.id[this.order[this.at]];
    decision ? decisions.set(id, decision) : decisions.delete(id);
    this.remember();
    this.go(this.at + (decision ? 1 : 0));
  }

  save() {
    this.saved = this.text();
    const href = URL.createObjectURL(new Blob([this.saved], { type: "application/json" }));
    make("a", { href, download: "decisions.json" }).click();
  }

  open(text) {
    let given, file;
    try {
      given = Object.entries((file = JSON.parse(text)).decisions);
    } catch {}
    const known = given?.filter(([id]) => this.classes.has(id));
    if (!given?.every(([, decision]) => DECISIONS.includes(decision))) {
      this.part("note").textContent = "That is not a file of decisions.";
    } else if (known.length < given.length && file.damage !== DATA.review.damage) {
      this.part("note").textContent = "That file was made for other polygons.";
    } else {
      for (const [id, decision] of known) decisions.set(id, decision);
      this.part("note").textContent = `Took ${NUMBER.format(known.length)} decisions from the file.`;
      this.remember();
      this.start();
    }
  }
}
