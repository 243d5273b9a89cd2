// The search over the series that the page holds, and the one that is chosen.

const MOST_RESULTS = 50;
const search = document.getElementById("search");
const results = document.getElementById("results");
const matches = document.getElementById("matches");
const portrait = document.getElementById("portrait");
const plain = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
const searchable = data.series.map(({ name, about, reasons }, place) => ({
  place,
  text: ` ${plain([name, about, ...reasons].join(" "))} `,
}));
let listed = [];
let chosen;

function leadTimeTable(series) {
  const cells = (tag, texts) =>
    element("tr", {}, ...texts.map((text, column) => element(column ? tag : "th", {}, text)));
  const header = cells("th", ["Lead time", ...data.leadTimeColumns]);
  const rows = series.leadTimes.map(([days, ...values]) => cells("td", [steps(days), ...values.map(units)]));
  const table = element("table", {}, element("thead", {}, header), element("tbody", {}, ...rows));
  return element("div", { class: "scroll" }, table);
}

function choose(place) {
  const series = data.series[place];
  const total = `${units(series.total)} over ${steps(data.horizon)}`;
  const facts = [series.about, total, `method ${series.method}`];
  portrait.replaceChildren();
  filled(portrait, {}, [
    element("h3", {}, series.name),
    element("p", { class: "muted" }, facts.filter(Boolean).join(" · ")),
    ...series.reasons.map((reason) => element("p", { class: "overridden" }, `Override: ${reason}`)),
    series.order && element("p", { class: "ordered" }, series.order.replaceAll("`", "")),
    plot(series, 240),
    legend(series),
    series.leadTimes.length && leadTimeTable(series),
  ]);
  chosen = place;
  for (const option of results.children) option.setAttribute("aria-selected", option.id === `result-${place}`);
  search.setAttribute("aria-activedescendant", `result-${place}`);
}

function result(place) {
  const { name, total } = data.series[place];
  const option = element("li", { id: `result-${place}`, role: "option" });
  option.append(element("span", {}, name), element("small", {}, units(total)));
  option.addEventListener("click", () => choose(place));
  return option;
}

/** Every word must occur. Whole words come first, so that item 7 is not buried under 17 and 270. */
function find() {
  const words = plain(search.value).split(/\s+/).filter(Boolean);
  const wholeWords = ({ text }) => words.filter((word) => text.includes(` ${word} `)).length;
  const found = searchable.filter(({ text }) => words.every((word) => text.includes(word)));
  found.sort((one, other) => wholeWords(other) - wholeWords(one));
  listed = found.slice(0, MOST_RESULTS).map(({ place }) => place);
  results.replaceChildren(...listed.map(result));
  results.scrollTop = 0;
  const shown = found.length > listed.length ? `The first ${listed.length} of ` : "";
  matches.textContent = found.length ? `${shown}${whole.format(found.length)} series` : "No match on this page.";
  portrait.hidden = !found.length;
  if (found.length) choose(listed[0]);
}

search.addEventListener("input", find);
search.addEventListener("keydown", (event) => {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const next = listed.indexOf(chosen) + step;
  if (listed[next] === undefined) return;
  choose(listed[next]);
  results.children[next].scrollIntoView({ block: "nearest" });
});
for (const link of document.querySelectorAll("a[data-search]")) {
  link.addEventListener("click", () => {
    search.value = link.dataset.search;
    find();
    if (link.dataset.series) choose(Number(link.dataset.series));
  });
}
find();
