// Each control evaluates a formula, or shows a frame that zerogap computed. None optimises.
(() => {
  const shown = (value) => (typeof value === "number" ? Number(value.toPrecision(6)) : value);
  const sum = (values) => values.reduce((total, value) => total + value, 0);

  // The loss along a coefficient is exactly a parabola, so three numbers give it at any step.
  function slider({ find, show }, slices) {
    const [choice, range] = [find("select"), find("input")];
    const positions = Array.from({ length: 201 }, (_, k) => k / 100 - 1);
    const place = (selector, attributes) =>
      Object.entries(attributes).forEach(([name, value]) => find(selector).setAttribute(name, value));
    choice.oninput = () => (range.value = 0);
    return () => {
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
      show({ value: value + step, step, loss: loss + rise(here), slope: slopeHere });
    };
  }

  function frames({ ranges, show, draw }, data) {
    return () => {
      const position = ranges.reduce((k, range) => k * (+range.max + 1) + +range.value, 0);
      draw(data.frames[position].layers);
      show(data.frames[position].readings);
    };
  }

  // The line is set by its heights at `ends`. With one end, it passes through the origin.
  function line({ find, ranges, values, show, draw, path, locate, update }, data) {
    const svg = find("svg");
    let held = null;
    svg.onpointerdown = (event) => {
      const distances = data.ends.map((end) => Math.abs(end - locate(event)[0]));
      held = ranges[distances.indexOf(Math.min(...distances))];
      svg.setPointerCapture(event.pointerId);
      svg.onpointermove(event);
    };
    svg.onpointermove = (event) => {
      if (!held) return;
      held.value = locate(event)[1];
      update();
    };
    svg.onpointerup = svg.onpointercancel = () => (held = null);
    return () => {
      const handles = values().map((height, k) => [data.ends[k], height]);
      const [[x1, y1], [x0, y0] = [0, 0]] = handles;
      const slope = (y1 - y0) / (x1 - x0);
      const at = (x) => y0 + slope * (x - x0);
      // A quadratic equals its Taylor series about the fit, so every row counts, drawn or not.
      const move = [at(data.centre) - data.fit[0], slope - data.fit[1]];
      const pull = data.hessian.map((row) => row[0] * move[0] + row[1] * move[1]);
      const gradient = data.gradient.map((value, k) => value + pull[k]);
      const rise = sum(move.map((value, k) => value * (data.gradient[k] + pull[k] / 2)));
      draw({
        line: path([data.x.map((x) => [x, at(x)])]),
        residuals: path(data.points.map(([x, y]) => [[x, y], [x, at(x)]])),
        handles: path(handles.map((handle) => [handle, handle])),
      });
      const tidy = (value, size) => (Math.abs(value) <= 1e-10 * size ? 0 : value);
      const size = data.hessian[0][0] * (data.y[1] - data.y[0]);
      show({
        intercept: tidy(at(0), Math.abs(y0)),
        slope,
        loss: tidy(data.loss + rise, size * 1e-6 * (data.y[1] - data.y[0])),
        least: data.loss,
        intercept_gradient: tidy(gradient[0], size),
        slope_gradient: tidy(gradient[1] + data.centre * gradient[0], size * (data.x[1] - data.x[0])),
      });
    };
  }

  function plane({ values, show, draw, path }, data) {
    function judged([w1, w2, b]) {
      const levels = data.points.map(([x1, x2, y]) => y * (w1 * x1 + w2 * x2 + b));
      const slack = levels.map((level) => (level > 1 - 1e-6 ? 0 : 1 - level));
      const charge = sum(slack.map((value, k) => data.costs[k] * value));
      const short = slack.filter((value) => value > 0).length;
      const objective = data.hard && short ? "∞" : (w1 * w1 + w2 * w2) / 2 + charge;
      return { margin: w1 || w2 ? 2 / Math.hypot(w1, w2) : "∞", short, objective };
    }
    return () => {
      const [w1, w2, b] = values();
      const level = (f) =>
        Math.abs(w2) * (data.y[1] - data.y[0]) > Math.abs(w1) * (data.x[1] - data.x[0])
          ? data.x.map((x) => [x, (f - b - w1 * x) / w2])
          : data.y.map((y) => [(f - b - w2 * y) / w1, y]);
      const levels = (...heights) => (w1 || w2 ? path(heights.map(level)) : "");
      draw({ line: levels(0), edges: levels(-1, 1) });
      const best = judged(data.best);
      show({ ...judged(values()), best_margin: best.margin, best_objective: data.objective });
    };
  }

  function start(panel) {
    const find = (selector) => panel.querySelector(selector);
    const data = JSON.parse(panel.dataset.values);
    const ranges = [...panel.querySelectorAll("input")];
    const size = (name) => find(".area")[name].baseVal.value;
    const share = (value, [low, high]) => (value - low) / (high - low);
    const place = ([x, y]) => [share(x, data.x) * size("width"), (1 - share(y, data.y)) * size("height")];
    let exact = null; // The solver's answer, which may lie between a range's steps.
    const values = () => exact ?? ranges.map((range) => +range.value);
    function show(readings) {
      for (const [name, value] of Object.entries(readings)) {
        const output = find(`output[name=${name}]`);
        if (output) output.value = shown(value);
        find(`input[name=${name}]`)?.setAttribute("aria-valuetext", shown(value));
      }
    }
    function update(answer = null) {
      exact = answer;
      ranges.forEach((range, k) => range.name && show({ [range.name]: values()[k] }));
      redraw();
    }
    const tools = {
      find, ranges, values, show, update,
      draw: (layers) => Object.entries(layers).forEach(([name, d]) => find(`.${name}`).setAttribute("d", d)),
      path: (lines) => lines.map((points) => `M${points.map(place).join(" ")}`).join(""),
      locate(event) {
        const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(find("svg").getScreenCTM().inverse());
        const along = (part, [low, high]) => low + part * (high - low);
        return [along(point.x / size("width"), data.x), along(1 - point.y / size("height"), data.y)];
      },
    };
    const redraw = { slider, frames, line, plane }[panel.dataset.kind](tools, data);
    panel.oninput = () => update();
    find("button")?.addEventListener("click", () => {
      ranges.forEach((range, k) => (range.value = data.best[k]));
      update(data.best);
    });
    update();
  }

  // A notebook may hold several reports, each with this script.
  for (const report of document.querySelectorAll(".zerogap:not([data-started])")) {
    report.dataset.started = "";
    report.querySelectorAll(".controls").forEach(start);
    const unfold = (open) => report.querySelectorAll("details").forEach((step) => (step.open = open));
    report.querySelector(".unfold")?.addEventListener("click", ({ target }) => {
      const open = target.getAttribute("aria-pressed") === "false";
      target.setAttribute("aria-pressed", open);
      unfold(open);
    });
    const reveal = () => report.querySelector(":target > details")?.setAttribute("open", "");
    addEventListener("hashchange", reveal);
    addEventListener("load", reveal);
    addEventListener("beforeprint", () => unfold(true));
  }
})();
