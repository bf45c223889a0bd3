// Makes an exported page's predictions and comparisons work with no kernel.
// Without it the page still reads: pauses are <details>, and every state is in the HTML.
"use strict";

const ENOUGH_STATES = 4; // as in lesson/places.py

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const button = (label, onclick) => element("button", { type: "button", onclick }, label);

function goOnAfter(output) {
  const pause = output.closest(".cell").nextElementSibling;
  if (pause?.matches(".pause")) pause.open = true;
}

function wirePrediction(prediction) {
  const options = all(".option", prediction);
  for (const option of options) {
    option.onclick = () => {
      const reply = option.querySelector("template").content.cloneNode(true);
      prediction.querySelector("[role=status]").replaceChildren(reply);
      options.forEach((each) => each.setAttribute("aria-pressed", each === option));
      goOnAfter(prediction);
    };
  }
}

// A state's id is its variant's index, then the index of each knob's value: "1-0-2".
function wireComparison(root) {
  const fold = root.querySelector(":scope > details");
  fold?.replaceWith(...[...fold.children].slice(1));
  const table = root.querySelector("table");
  const headings = [...table.rows[0].cells].map((cell) => cell.textContent);
  let current = root.dataset.opening.split("-");
  const knobs = headings.slice(0, current.length - 1);
  const uncovered = new Set();

  const cells = all("[data-state]", table).map((mark) => {
    const id = mark.dataset.state;
    const { cellIndex, parentElement: row, style } = mark.parentElement;
    const values = knobs.map((_, at) => row.cells[at].textContent);
    const control = button("?", () => show(id.split("-")));
    control.title = [headings[cellIndex], ...knobs.map((k, at) => `${k}=${values[at]}`)].join(", ");
    mark.replaceWith(control);
    const labels = [headings[cellIndex], ...values];
    return { id, control, labels, mark: mark.textContent, tint: style.backgroundColor };
  });

  const choices = ["variant", ...knobs].map((name, axis) => {
    const labels = new Map(cells.map(({ id, labels }) => [id.split("-")[axis], labels[axis]]));
    const pick = (index) => show(current.map((old, at) => (at === axis ? index : old)));
    const buttons = new Map([...labels].map(([at, label]) => [at, button(label, () => pick(at))]));
    const row = element("div", { className: "choice" }, element("span", {}, name));
    row.append(...buttons.values());
    table.parentElement.before(row);
    return buttons;
  });

  const reveal = button("Reveal all", () => {
    cells.forEach(({ id }) => uncovered.add(id));
    show(current);
    // This button is hidden now, and the keyboard would lose its place.
    cells.find(({ id }) => id === current.join("-")).control.focus({ preventScroll: true });
  });
  table.parentElement.classList.add("map");
  table.parentElement.after(reveal);
  root.classList.add("is-live");

  function show(state) {
    current = state;
    const shown = state.join("-");
    uncovered.add(shown);
    for (const piece of all("[data-states]", root)) {
      piece.hidden = !piece.dataset.states.split(" ").includes(shown);
    }
    choices.forEach((buttons, axis) =>
      buttons.forEach((control, at) => control.setAttribute("aria-pressed", at === state[axis])),
    );
    for (const { id, control, mark, tint } of cells.filter(({ id }) => uncovered.has(id))) {
      // A phone has room for the sign only.
      control.replaceChildren(mark[0], element("span", {}, mark.slice(1)));
      control.style.backgroundColor = tint;
      control.setAttribute("aria-pressed", id === shown);
    }
    reveal.style.visibility = uncovered.size < cells.length ? "" : "hidden";
    if (uncovered.size >= Math.min(ENOUGH_STATES, cells.length)) goOnAfter(root);
  }
  show(current);
}

function addShowEverything(pauses) {
  const box = element("input", { type: "checkbox" });
  box.onchange = () => pauses.forEach((pause) => (pause.open = box.checked));
  const label = element("label", {}, box, " Show everything");
  const navigation = document.querySelector("nav");
  navigation ? navigation.append(label) : document.body.prepend(label);
}

all(".prediction").forEach(wirePrediction);
all(".tdtutor-compare").forEach(wireComparison);
if (all(".pause").length) addShowEverything(all(".pause"));
