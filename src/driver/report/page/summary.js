// The figures in the header, and the summary's tables.

function buildFigures() {
  for (const { name, value, detail, isWarning } of report.figures) {
    find("#figures").append(
      element(
        "div",
        { className: isWarning ? "warning" : "" },
        element("dt", {}, name),
        element("dd", { className: "value" }, value),
        element("dd", { className: "detail" }, detail),
      ),
    );
  }
}

// Each layout that a cell names leads to its picture.
function withLinksToLayouts(text) {
  return text.split(/(#\d+)/).map((piece) => {
    const layout = report.layouts.find(({ number }) => `#${number}` === piece);
    if (!layout) return piece;
    return link(piece, () => {
      showView("layouts");
      showLayout(layout);
    });
  });
}

function linkToStage(name, index) {
  return link(name, () => {
    showView("code");
    if (index < stagePane.chooser.length) stagePane.show(index);
  });
}

function drawBar([begin, end]) {
  const style = `margin-left: ${begin * 99}%; width: ${(end - begin) * 99}%`;
  return element("div", { className: "scale" }, element("div", { style }));
}

function buildTable({ title, columns, rows }) {
  if (rows.length === 0) {
    return [element("h2", {}, title, element("span", { className: "none" }, ": none"))];
  }
  const hasPlaces = rows.some(({ place }) => place);
  const headings = [...(hasPlaces ? ["line"] : []), ...(rows[0].bar ? [""] : []), ...columns];
  const table = element("table");
  table.insertRow().append(...headings.map((text) => element("th", {}, text)));
  rows.forEach(({ place, cells, bar }, index) => {
    const contents = cells.map(withLinksToLayouts);
    if (title === "Passes") contents[0] = [linkToStage(cells[0], index + 1)];
    if (bar) contents.unshift([drawBar(bar)]);
    if (hasPlaces) contents.unshift(place ? [linkToPlace(place)] : []);
    table.insertRow().append(...contents.map((pieces) => element("td", {}, ...pieces)));
  });
  return [element("h2", {}, title), table];
}

function buildSummary() {
  for (const table of report.tables) {
    find("#summary").append(element("section", {}, ...buildTable(table)));
  }
}
