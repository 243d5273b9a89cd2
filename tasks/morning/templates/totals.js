// The chart of all series together, and those of each level's groups.

const [[overall], ...levels] = data.totals;
const percent = new Intl.NumberFormat("en", { style: "percent", minimumFractionDigits: 1, signDisplay: "exceptZero" });

function groupFigure(chart) {
  const change = chart.change === null ? "" : ` (${percent.format(chart.change).replace("-", "−")})`;
  const figures = element("small", {}, `${units(chart.total)} over ${steps(data.horizon)}${change}`);
  return element("figure", {}, element("figcaption", {}, chart.name, figures), plot(chart, 130));
}

document.getElementById("overall").append(plot(overall, 200), legend(overall));
chooseAmong([...document.querySelectorAll("#totals button")], (_, place) =>
  document.getElementById("groups").replaceChildren(...levels[place].map(groupFigure)),
);
