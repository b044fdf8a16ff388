"use strict";
// The saved file: a timeline for each section, all on one range.

const saved = JSON.parse(document.getElementById("data").textContent);
const wholeRange = { from: saved.start, to: saved.end };

const savedTimelines = saved.sections.map(({ subject, node }, index) => {
  const timeline = new Timeline({
    presets: el("button", { onclick: () => showRange(wholeRange) }, "Whole log"),
    onRange: showRange,
    onSelect: (state) => remember({ section: state && index, state }),
    selected: place().section === String(index) ? place().state : null,
  });
  const heading = el("h2", {}, `${subject.kind} ${subject.name}`, node && el("small", {}, ` on ${node}`));
  document.querySelector("main").append(el("section", { class: "card" }, heading, timeline.root));
  return timeline;
});

function showRange(wanted) {
  const length = Math.min(wanted.to - wanted.from, saved.end - saved.start);
  const from = Math.max(saved.start, Math.min(wanted.from, saved.end - length));
  const range = { from, to: from + length };
  remember(
    length < saved.end - saved.start
      ? { from: from.toFixed(3), to: range.to.toFixed(3) }
      : { from: null, to: null },
  );
  saved.sections.forEach(({ rows, node }, index) => {
    const series = Object.entries(Object.hasOwn(saved.series, node) ? saved.series[node] : {});
    savedTimelines[index].draw({ rows, series, range, until: saved.end });
  });
}

if (saved.sections.length) showRange(rangeOfPlace() ?? wholeRange);
else document.querySelector("main").append(el("p", { class: "empty" }, "No condition changed."));
