// A chart of sales and then a forecast, which a pointer or the arrow keys read. A "day" in here may be a week.

const PAST = data.daysBack;
const BAND = data.band.join("–");
const CURVES = { sales: "Sales", mean: "Forecast", model: "Model, before override", before: "Previous forecast" };
const MARKS = { promotion: "Promotion", cut: "Price cut", stockout: "Out of stock", closed: "Closed or unlisted" };
const MARGIN = { left: 38, right: 6, top: 8, bottom: 20 };
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const dayAndMonth = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", timeZone: "UTC" });
const monthAndYear = new Intl.DateTimeFormat("en-GB", { month: "short", year: "numeric", timeZone: "UTC" });
const WEEKLY = data.step.days > 1;
const weekday = new Intl.DateTimeFormat("en-GB", { weekday: "short", timeZone: "UTC" });

/** Days count from the first one shown. */
const dateOf = (day) => new Date(Date.parse(data.asOf) + (day + 1 - PAST) * data.step.days * 864e5);

/** A curve's units on a day, or null. */
function valueOf(chart, curve, day) {
  const stored = chart[curve]?.[curve === "sales" ? day : day - PAST];
  return stored >= 0 ? stored / chart.scale : null;
}

function gridStep(top, lines) {
  const power = 10 ** Math.floor(Math.log10(top / lines));
  return power * [1, 2, 2.5, 5, 10].find((factor) => factor * power * lines >= top);
}

/** Where days and units fall. A narrow chart leaves out the older sales. */
function axes(chart, width, height) {
  const first = width < 480 ? Math.max(PAST - 28, 0) : 0;
  const days = Array.from({ length: PAST + chart.mean.length - first }, (_, place) => first + place);
  const values = [...Object.keys(CURVES), "high"].flatMap((curve) => days.map((day) => valueOf(chart, curve, day)));
  const highest = Math.max(...values) || 1;
  const step = gridStep(highest, height < 160 ? 3 : 5);
  const lines = Math.ceil(highest / step);
  const dayWidth = (width - MARGIN.left - (chart.stock ? MARGIN.left : MARGIN.right)) / days.length;
  const y = (value) => height - MARGIN.bottom - (value / (lines * step)) * (height - MARGIN.top - MARGIN.bottom);
  // Stock lasts many days, so it has its own scale on the same grid lines.
  const stockPerUnit = chart.stock ? gridStep(Math.max(...chart.stock.map((units) => units / chart.scale), highest), lines) / step : 1;
  return {
    days,
    dayWidth,
    grid: Array.from({ length: lines + 1 }, (_, line) => line * step),
    x: (day) => MARGIN.left + (day - first + 0.5) * dayWidth,
    y,
    stockPerUnit,
  };
}

function drawing(chart, { days, dayWidth, grid, x, y, stockPerUnit }) {
  const path = (name, steps) => shape("path", { class: name, d: steps.join("") });
  const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, text);
  const point = (curve, day) => `${x(day)},${y((valueOf(chart, curve, day) ?? 0) / (curve === "stock" ? stockPerUnit : 1))}`;
  const known = (curve) => days.filter((day) => valueOf(chart, curve, day) !== null);
  const marked = (mark) => (chart[mark] ?? []).filter((day) => day >= days[0]);
  const [floor, ceiling] = [y(0), y(grid.at(-1))];

  const shade = (mark) =>
    path(mark, marked(mark).map((day) => `M${x(day - 0.5)},${floor}V${ceiling}h${dayWidth}V${floor}z`));
  // A day after a gap starts with a stroke of no length, which shows as a dot if the day stands alone.
  const line = (curve) =>
    path(curve, known(curve).map((day, place, all) =>
      all[place - 1] === day - 1 ? `L${point(curve, day)}` : `M${point(curve, day)}h0`));
  const edge = (curve) => known(curve).map((day) => point(curve, day));
  const outline = [...edge("high"), ...edge("low").reverse()];
  const weeksApart = Math.ceil(60 / (7 * dayWidth));
  const labelled = days.filter((day) => (day - PAST) % (7 * weeksApart) === 0 && x(day) < x(days.at(-1)) - 12);
  return [
    shade("closed"),
    shade("promotion"),
    shade("cut"),
    path("grid", grid.map((value) => `M${MARGIN.left},${y(value)}H${x(days.at(-1) + 0.5)}`)),
    ...grid.map((value) => label(compact.format(value), MARGIN.left - 6, y(value) + 4, "end")),
    ...(chart.stock ? grid : []).map((value) =>
      shape("text", { class: "stocked", x: x(days.at(-1) + 0.5) + 6, y: y(value) + 4 }, compact.format(value * stockPerUnit))),
    ...labelled.map((day) => label((WEEKLY ? monthAndYear : dayAndMonth).format(dateOf(day)), x(day), floor + 16, "middle")),
    path("today", [`M${x(PAST - 0.5)},${floor}V${ceiling}`]),
    path("band", outline.map((corner, place) => (place ? "L" : "M") + corner)),
    ...["sales", "model", "mean", "before", "stock"].map(line),
    path("stockout", marked("stockout").map((day) => `M${point("sales", day)}h0`)),
  ];
}

function describeDay(chart, day) {
  const lines = [`${WEEKLY ? "Week of" : weekday.format(dateOf(day))} ${dayAndMonth.format(dateOf(day))}`];
  if (day < PAST && valueOf(chart, "sales", day) === null) lines.push("Sales unknown");
  for (const [curve, label] of Object.entries({ ...CURVES, stock: "Stock" })) {
    if (valueOf(chart, curve, day) !== null) lines.push(`${label}: ${units(valueOf(chart, curve, day))}`);
  }
  if (valueOf(chart, "low", day) !== null) {
    lines.push(`${BAND}: ${units(valueOf(chart, "low", day))} to ${units(valueOf(chart, "high", day))}`);
  }
  for (const [mark, label] of Object.entries(MARKS)) {
    if (chart[mark]?.includes(day)) lines.push(label);
  }
  return lines.join("\n");
}

/** It is drawn once it has a width, and again when that changes, so that its text is never scaled. */
function plot(chart, height) {
  const svg = shape("svg", { height, "aria-hidden": true });
  const cursor = shape("path", { class: "cursor" });
  const readout = element("div", { class: "readout", role: "status" });
  const label = `Sales and forecast: ${chart.name}. The left and right keys read each ${data.step.name}.`;
  const box = element("div", { class: "plot", tabindex: 0, role: "group", "aria-label": label }, svg, readout);
  let scale;
  let current = PAST;

  function read(day) {
    current = Math.min(Math.max(day, scale.days[0]), scale.days.at(-1));
    const at = scale.x(current);
    cursor.setAttribute("d", `M${at},${MARGIN.top}V${scale.y(0)}`);
    readout.textContent = describeDay(chart, current);
    readout.style.left = at < box.clientWidth / 2 ? `${at + 8}px` : "";
    readout.style.right = at < box.clientWidth / 2 ? "" : `${box.clientWidth - at + 8}px`;
  }
  function stopReading() {
    cursor.removeAttribute("d");
    readout.textContent = "";
  }
  function readAtPointer(event) {
    read(Math.round((event.clientX - box.getBoundingClientRect().left - scale.x(0)) / scale.dayWidth));
  }

  new ResizeObserver(() => {
    scale = axes(chart, Math.max(box.clientWidth, 100), height);
    svg.replaceChildren(...drawing(chart, scale), cursor);
  }).observe(box);
  box.addEventListener("pointermove", readAtPointer);
  box.addEventListener("pointerdown", readAtPointer);
  box.addEventListener("pointerleave", stopReading);
  box.addEventListener("focus", () => read(current));
  box.addEventListener("blur", stopReading);
  box.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) read(current + step);
  });
  return box;
}

function legend(chart) {
  const { sales, mean, ...others } = CURVES;
  const shown = Object.entries({ sales, mean, low: `${BAND} range`, ...others, stock: "Projected stock (right)", ...MARKS })
    .filter(([name]) => chart[name]?.length)
    .map(([name, label]) => element("span", { class: name }, label));
  const cut = chart.mean.length < data.horizon && `First ${chart.mean.length} of ${steps(data.horizon)}`;
  return element("div", { class: "legend" }, ...shown, cut);
}
