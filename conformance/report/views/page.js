"use strict";
const filter = document.getElementById("filter");
const onlyTrouble = document.getElementById("only-trouble");

function wordsOf(item) {
  const keys = Array.from(item.querySelectorAll("[data-key]"), (key) => key.textContent);
  return [...keys, item.dataset.words || ""].join(" ").toLowerCase();
}

const lists = Array.from(document.querySelectorAll("[data-filtered]"), (list) => {
  const note = Object.assign(document.createElement("p"), { className: "quiet", role: "status" });
  list.after(note);
  return { note, items: Array.from(list.querySelectorAll("[data-status]"), (item) => [item, wordsOf(item)]) };
});

function applyFilter() {
  const wanted = filter.value.toLowerCase().split(/[\s*]+/);
  for (const { note, items } of lists) {
    let shown = 0;
    for (const [item, words] of items) {
      const passes = onlyTrouble.checked && item.dataset.status === "pass";
      item.hidden = passes || !wanted.every((word) => words.includes(word));
      shown += !item.hidden;
    }
    note.textContent = shown < items.length ? `The filter shows ${shown} of ${items.length}.` : "";
  }
}

filter.addEventListener("input", applyFilter);
onlyTrouble.addEventListener("change", applyFilter);
for (const button of document.querySelectorAll(".kinds button")) {
  button.addEventListener("click", () => {
    filter.value = filter.value === button.value ? "" : button.value;
    applyFilter();
  });
}
document.getElementById("filters").hidden = !lists.length;
applyFilter();
