// Every row is sorted and searched, but only the first few thousand are laid out.
for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  const isNumber = headings.map((heading) => heading.classList.contains("number"));
  const section = table.closest("section");
  const filter = section.querySelector("input"), status = section.querySelector("output");
  const limit = Number(table.dataset.limit);
  const collator = new Intl.Collator(undefined, { numeric: true });
  const rows = [...table.tBodies[0].rows].map((element) => {
    const values = [...element.cells].map((cell, column) =>
      isNumber[column] ? Number(cell.dataset.order) : cell.textContent);
    const words = values.filter((_, column) => !isNumber[column]).join("\n").toLowerCase();
    return { element, values, words };
  });

  const show = () => {
    const wanted = filter.value.toLowerCase().split(/\s+/);
    const matching = rows.filter((row) => wanted.every((word) => row.words.includes(word)));
    const shown = matching.slice(0, limit).map((row) => row.element);
    table.tBodies[0].replaceChildren(...shown);
    shown.forEach((element) => (element.hidden = false));
    const cut = matching.length > limit ? `, the first ${limit} shown` : "";
    status.textContent = `${matching.length} of ${rows.length}${cut}`;
  };

  filter.addEventListener("input", show);
  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const current = heading.getAttribute("aria-sort");
      const descends = current ? current === "ascending" : isNumber[column];
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
      const compare = isNumber[column] ? (a, b) => a - b : collator.compare;
      rows.sort((a, b) => (descends ? -1 : 1) * compare(a.values[column], b.values[column]));
      show();
    });
  });
  show();
}
