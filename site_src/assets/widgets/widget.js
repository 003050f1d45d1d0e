// What the three widgets share: controls, an answer and a drawing, in a form of the page.
"use strict";

const Widget = {
  BLUE: "#0072b2",
  SKY: "#56b4e9",
  RED: "#d55e00",

  range: (count) => Array.from({ length: count }, (_, index) => index),

  element(tag, attributes = {}, ...children) {
    const drawn = ["svg", "rect", "text", "polyline", "circle", "line"].includes(tag);
    const made = drawn
      ? document.createElementNS("http://www.w3.org/2000/svg", tag)
      : document.createElement(tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.append(...children);
    return made;
  },

  text: (x, y, words, anchor = "middle") =>
    Widget.element("text", { x, y, "text-anchor": anchor }, String(words)),

  // A control is {name, label, value}, with {options} for a menu or {min, max} for a slider.
  control({ name, label, options, value, ...limits }) {
    const { element } = Widget;
    const input = options
      ? element("select", { name }, ...options.map((each) => element("option", {}, String(each))))
      : element("input", { name, type: "range", ...limits });
    input.value = value;
    return element("label", {}, element("span", {}, label), input, element("b"));
  },

  // `show(values)` gives {figures: {name: number}, words, width, height, shapes}. `adjust(form,
  // control)` may set other controls when one has changed.
  start(id, controls, show, adjust = () => {}) {
    const form = document.getElementById(id);
    const answer = Widget.element("p", { role: "status" });
    const drawing = Widget.element("svg", { role: "img" });
    form.append(...controls.map(Widget.control), answer, drawing);

    const update = (event) => {
      adjust(form, event?.target);
      const entries = [...new FormData(form)].map(([k, v]) => [k, isNaN(v) ? v : Number(v)]);
      const { figures, words, width, height, shapes } = show(Object.fromEntries(entries));
      for (const slider of form.querySelectorAll("input")) slider.nextSibling.textContent = slider.value;
      answer.textContent = words;
      answer.dataset.figures = JSON.stringify(figures);
      drawing.setAttribute("viewBox", `0 0 ${width} ${height}`);
      drawing.setAttribute("aria-label", words);
      drawing.replaceChildren(...shapes);
    };
    form.addEventListener("input", update);
    update();
  },

  // A study that the page's `data` marker holds.
  study: (name) => JSON.parse(document.querySelector(`[data-study="${name}"]`).dataset.findings),
};
