// The loss along a coefficient is exactly a parabola, so three numbers give it at any step.
document.querySelectorAll(".zerogap .controls").forEach((panel) => {
  const find = (selector) => panel.querySelector(selector);
  const slices = JSON.parse(panel.dataset.slices);
  const [choice, range] = [find("select"), find("input")];
  const positions = Array.from({ length: 201 }, (_, k) => k / 100 - 1);

  function place(selector, attributes) {
    Object.entries(attributes).forEach(([name, value]) => find(selector).setAttribute(name, value));
  }

  function draw() {
    const [, value, loss, slope, curvature, reach] = slices[choice.selectedIndex];
    const rise = (position) => position * reach * (slope + curvature * position * reach);
    const [low, high] = [Math.min(...positions.map(rise)), Math.max(...positions.map(rise))];
    const x = (position) => 200 + 190 * position;
    const y = (height) => 200 - (185 * (height - low)) / (high - low || 1);
    const here = range.value / 100;
    const step = here * reach;
    const slopeHere = slope + 2 * curvature * step;
    const tangent = (position) => y(rise(here) + slopeHere * reach * (position - here));

    place("polyline", { points: positions.map((p) => `${x(p)},${y(rise(p))}`).join(" ") });
    place("circle", { cx: x(here), cy: y(rise(here)) });
    place(".tangent", { x1: x(-1), y1: tangent(-1), x2: x(1), y2: tangent(1) });
    const readings = { value: value + step, step, loss: loss + rise(here), slope: slopeHere };
    for (const [name, reading] of Object.entries(readings)) {
      find(`output[name=${name}]`).value = Number(reading.toPrecision(7));
    }
  }

  range.oninput = draw;
  choice.onchange = () => {
    range.value = 0;
    draw();
  };
  draw();
});
