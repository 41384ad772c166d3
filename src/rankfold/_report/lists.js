// Search and sort for every list. It only moves the lines that the page already holds, and
// writes nothing but counts, so a user's text is never read as markup.
const words = new Intl.Collator(undefined, { numeric: true });

// An amount goes by the number that it starts with. Text follows numbers.
function keyOf(cell) {
  const text = cell.textContent;
  const size = cell.classList.contains("amount") ? parseFloat(text.replace(/,|^over /g, "")) : NaN;
  return { text: text.toLowerCase(), size };
}

function compare(a, b, direction) {
  const blanks = !a.text - !b.text, texts = isNaN(a.size) - isNaN(b.size);
  const order = isNaN(a.size) ? words.compare(a.text, b.text) : a.size - b.size;
  return blanks || texts || direction * order;
}

for (const list of document.querySelectorAll(".list")) {
  const table = list.querySelector("table"), head = table.tHead;
  const search = list.querySelector("[type=search]"), status = list.querySelector("[role=status]");
  const lines = [...table.tBodies].map(body => (
    { body, keys: [...body.rows[0].querySelectorAll("[data-name]")].map(keyOf) }
  ));
  if (lines.length < 2) continue;

  function show() {
    const query = search.value.trim().toLowerCase(), terms = query.split(/\s+/);
    const found = lines.filter(line => terms.every(term => line.keys.some(key => key.text.includes(term))));
    // Whoever asks for user 12 wants that line before those of user 120, or with 12 ratings.
    const exact = line => 1 / (line.keys.findIndex(key => key.text === query) + 1 || Infinity);
    if (query && !head.querySelector("[aria-sort]")) found.sort((a, b) => exact(b) - exact(a));
    table.replaceChildren(head, ...found.map(line => line.body));
    const count = found.length.toLocaleString("en");
    status.textContent = query ? `Found ${count} with “${search.value.trim()}”.` : "";
    list.querySelector(".count").textContent = count;
    list.querySelector(".rest").hidden = found.length <= list.dataset.first;
  }

  head.querySelectorAll("th[scope]").forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.onclick = () => {
      const direction = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of head.rows[0].cells) other.ariaSort = null;
      heading.ariaSort = direction > 0 ? "ascending" : "descending";
      lines.sort((a, b) => compare(a.keys[column], b.keys[column], direction));
      show();
    };
  });
  list.classList.add("sorts");
  search.hidden = lines.length <= 5;
  search.oninput = show;
}
