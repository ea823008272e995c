// The source, a stage and the assembly side by side. Selecting a line marks all that share its place.

const ROW_HEIGHT = 18;
// The browser lays out only the chunks that are in view.
const CHUNK_LINES = 100;

const STRING = String.raw`"(?:[^"\\]|\\.)*"`;
const NUMBER = String.raw`(?<![\w%#!$.])\d[\w.']*`;
const syntax = (comment, keyword) =>
  new RegExp(`(?<comment>${comment})|(?<literal>${STRING}|${NUMBER})|(?<keyword>${keyword})`, "g");

const SOURCE = syntax(
  "//.*",
  String.raw`\b(?:auto|const|constexpr|else|for|if|int|return|struct|void|(?:tl|kiln)::[\w:]+)\b`,
);
const OPERATION = String.raw`(?:(?<=^\s+)|(?<== ))[a-z][\w.]*`;
const TILE_IR = syntax(` @(?:${STRING}:)?\\d+`, OPERATION);
const LLVM_IR = syntax(String.raw`, !dbg !\d+|;.*`, OPERATION);
const ASSEMBLY = syntax(String.raw`//.*|(?<=^|\s);.*`, String.raw`(?<=^\s+(?:@\S+\s+)?)[a-z][\w.:]*`);

function highlighted(text, pattern) {
  const pieces = [];
  let done = 0;
  for (const match of text.matchAll(pattern)) {
    const className = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    pieces.push(text.slice(done, match.index), element("span", { className }, match[0]));
    done = match.index + match[0].length;
  }
  return [...pieces, text.slice(done)];
}

const linesOf = (text) => text.replace(/^\uFEFF/, "").trimEnd().split(/\r?\n/);

let selectedPlace = null;

class Pane {
  // `read` takes a choice's index, and gives its `pattern` and its `lines`. Each of those has a
  // `text`, a `place`, and may be `isFresh` or `isHidden`.
  constructor(id, choices, read) {
    this.read = read;
    this.chooser = element("select", { disabled: choices.length === 1 }, ...choices);
    this.chooser.onchange = () => this.show(this.chooser.selectedIndex);
    this.stepper = link("", () => this.step());
    this.stepper.title = "Go to the next marked lines";
    this.listing = element("div", { className: "listing" });
    this.listing.onclick = ({ target }) => {
      const place = target.closest(".line")?.dataset.place;
      if (place) selectPlace(place, this);
    };
    const toolbar = element("div", { className: "toolbar" }, this.chooser, this.stepper);
    find(id).append(toolbar, this.listing);
  }

  show(choice) {
    this.chooser.selectedIndex = choice;
    const { lines, pattern } = this.read(choice);
    this.rows = [];
    let widest = 0;
    lines.forEach(({ text, place, isFresh, isHidden }, index) => {
      if (isHidden) return;
      const className = isFresh ? "line fresh" : "line";
      const row = element("div", { className }, ...highlighted(text, pattern));
      row.dataset.number = index + 1;
      if (place) row.dataset.place = place;
      this.rows.push(row);
      widest = Math.max(widest, text.replaceAll("\t", "  ").length);
    });
    this.listing.replaceChildren();
    for (let first = 0; first < this.rows.length; first += CHUNK_LINES) {
      const rows = this.rows.slice(first, first + CHUNK_LINES);
      const style = `height: ${rows.length * ROW_HEIGHT}px; width: ${widest + 10}ch`;
      this.listing.append(element("div", { className: "chunk", style }, ...rows));
    }
    this.mark();
    this.step();
  }

  mark() {
    this.marked = [];
    this.visited = -1;
    this.rows.forEach((row, index) => {
      if (row.classList.toggle("marked", row.dataset.place === selectedPlace)) this.marked.push(index);
    });
    const count = this.marked.length;
    this.stepper.textContent = count > 1 ? `${count} lines \u2193` : ["", "1 line"][count];
  }

  // Scrolls to the first marked line below those that the last step brought into view.
  step() {
    const next = this.marked.find((index) => index > this.visited) ?? this.marked[0];
    if (next === undefined) return;
    const rowsInView = this.listing.clientHeight / ROW_HEIGHT;
    this.listing.scrollTop = (next - rowsInView / 3) * ROW_HEIGHT;
    this.visited = next + (rowsInView * 2) / 3 - 1;
  }
}

// A stage that changed nothing has the text of the one before it.
const textOfStage = (index) => report.stages[index].text ?? textOfStage(index - 1);

// The lines that a pass has added or changed, but for the numbers of their values and layouts.
function freshLines(lines, index) {
  const essence = (text) => text.trim().replace(/([%#])\d+| @\S+/g, "$1");
  const before = new Map();
  for (const key of linesOf(textOfStage(Math.max(index - 1, 0))).map(essence)) {
    before.set(key, (before.get(key) ?? 0) + 1);
  }
  return lines.map(essence).map((key) => {
    before.set(key, (before.get(key) ?? 0) - 1);
    return before.get(key) < 0;
  });
}

function readStage(index) {
  const texts = linesOf(textOfStage(index));
  const isLlvm = report.stages[index].name.startsWith("llvm");
  const places = isLlvm ? placesInLlvm(texts) : placesInTileIr(texts);
  const fresh = isLlvm ? [] : freshLines(texts, index);
  return {
    pattern: isLlvm ? LLVM_IR : TILE_IR,
    lines: texts.map((text, at) => ({ text, place: places[at], isFresh: fresh[at] })),
  };
}

function readAssembly() {
  const texts = linesOf(report.stages.at(-1).text);
  const places = placesInAssembly(texts);
  const isNoise = (text) => /^\s*(\.loc\s|$|[.$]L(__)?tmp\d+:)/.test(text);
  return {
    pattern: ASSEMBLY,
    lines: texts.map((text, at) => ({ text, place: places[at], isHidden: isNoise(text) })),
  };
}

const tracedPlaces = new Set(placesInTileIr(linesOf(textOfStage(0))).filter(Boolean));
const parsePlace = (place) => place.split(":").map(Number);

// A file that could not be read still has its lines, to select.
function readSource(file) {
  const { text, path } = report.files[file];
  const texts = linesOf(text ?? `// ${path} could not be read when this report was made.`);
  const lastUsed = Math.max(...[...tracedPlaces].map(parsePlace).map(([at, line]) => (at === file ? line : 0)));
  const MOST_MISSING_LINES = 20000;
  while (texts.length < Math.min(lastUsed, MOST_MISSING_LINES)) texts.push("");
  const lines = texts.map((each, at) => {
    const place = placeOf(file, at + 1);
    return { text: each, place: tracedPlaces.has(place) ? place : null };
  });
  return { pattern: SOURCE, lines };
}

function stageChoice({ name, text }) {
  return element("option", {}, text === null ? `${name} (no change)` : name);
}

const sourcePane = new Pane(
  "#source",
  report.files.map(({ path }, file) => element("option", { title: path }, fileName(file))),
  readSource,
);
const stagePane = new Pane("#stage", report.stages.slice(0, -1).map(stageChoice), readStage);
const assemblyPane = new Pane("#assembly", [stageChoice(report.stages.at(-1))], readAssembly);

// The pane that was clicked stays where it is.
function selectPlace(place, clicked = null) {
  if (!place) return;
  selectedPlace = place;
  const [file] = parsePlace(place);
  if (sourcePane.chooser.selectedIndex !== file) sourcePane.show(file);
  for (const pane of [sourcePane, stagePane, assemblyPane]) {
    pane.mark();
    if (pane !== clicked) pane.step();
  }
}

// It starts at the line that made the most instructions, and at the last stage of the tile IR.
function buildCode() {
  sourcePane.show(0);
  stagePane.show(report.stages.findIndex(({ name }) => name === "llvm") - 1);
  assemblyPane.show(0);
  const rowsByPlace = Map.groupBy(assemblyPane.rows, (row) => row.dataset.place);
  rowsByPlace.delete(undefined);
  const [busiest] = [...rowsByPlace].sort(([, one], [, other]) => other.length - one.length);
  selectPlace(busiest?.[0]);
}
