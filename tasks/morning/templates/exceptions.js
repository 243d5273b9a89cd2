// The list of exceptions: its filter by kind, and its first few before the rest.

const FIRST_FINDINGS = 8;
const findings = [...document.querySelectorAll(".findings li")];
const more = document.querySelector("#exceptions .more");

function showFindings(kind, limit) {
  const matching = findings.filter((finding) => !kind || finding.dataset.kind === kind);
  const shown = new Set(matching.slice(0, limit));
  for (const finding of findings) finding.hidden = !shown.has(finding);
  more.hidden = shown.size === matching.length;
  more.textContent = `Show ${matching.length - shown.size} more`;
  more.onclick = () => {
    showFindings(kind, Infinity);
    matching[limit].querySelector("a")?.focus({ preventScroll: true });
  };
}

document.querySelector("#exceptions .chips")?.removeAttribute("hidden");
chooseAmong([...document.querySelectorAll("#exceptions .chips button")], (button) =>
  showFindings(button.dataset.kind, FIRST_FINDINGS),
);
