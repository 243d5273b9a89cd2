// The lists of exceptions and of orders: their filters by kind, and their first few before the rest.

const FIRST_FINDINGS = 8;

for (const section of document.querySelectorAll("section:has(.findings)")) {
  const findings = [...section.querySelectorAll(".findings li")];
  const more = section.querySelector(".more");

  function show(kind, limit) {
    const matching = findings.filter((finding) => !kind || finding.dataset.kind === kind);
    const shown = new Set(matching.slice(0, limit));
    for (const finding of findings) finding.hidden = !shown.has(finding);
    more.hidden = shown.size === matching.length;
    more.textContent = `Show ${matching.length - shown.size} more`;
    more.onclick = () => {
      show(kind, Infinity);
      matching[limit].querySelector("a")?.focus({ preventScroll: true });
    };
  }

  section.querySelector(".chips").hidden = false;
  chooseAmong([...section.querySelectorAll(".chips button")], (button) => show(button.dataset.kind, FIRST_FINDINGS));
}
