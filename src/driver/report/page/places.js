// Finds the line of the source that each line of a stage came from. Each function takes a stage's
// lines and gives a place, or null, for each.

const placeOf = (file, line) => (file >= 0 && line > 0 ? `${file}:${line}` : null);

const fileInLineTable = (name) => report.files.findIndex((file) => file.nameInLineTable === name);

// `@"file":line`, or `@line` in the last file named. Other strings may hold anything.
function placesInTileIr(lines) {
  const stringOrPlace = /"(?:[^"\\]|\\.)*"| @(?:"((?:[^"\\]|\\.)*)":)?(\d+)/g;
  let file = -1;
  return lines.map((text) => {
    for (const [, name, line] of text.matchAll(stringOrPlace)) {
      if (name !== undefined) file = report.files.findIndex((each) => each.nameInIr === name);
      if (line !== undefined) return placeOf(file, Number(line));
    }
    return null;
  });
}

// `!dbg` names a location, whose scope names a file. Inlined code counts for its call.
function placesInLlvm(lines) {
  const nodes = new Map();
  for (const text of lines) {
    const definition = /^(!\d+) = (.*)/.exec(text);
    if (definition) nodes.set(definition[1], definition[2]);
  }
  const follow = (node, field) => nodes.get(new RegExp(`${field}(!\\d+)`).exec(node)?.[1]);
  return lines.map((text) => {
    let location = follow(text, "!dbg ");
    if (!location) return null;
    for (let call; (call = follow(location, "inlinedAt: ")); ) location = call;
    const file = follow(follow(location, "scope: "), "file: ");
    const name = /filename: "([^"]*)"/.exec(file)?.[1];
    return placeOf(fileInLineTable(name), Number(/line: (\d+)/.exec(location)?.[1]));
  });
}

// `.loc file line` holds for the instructions up to the next. `.file` may give a folder apart.
function placesInAssembly(lines) {
  const files = new Map();
  for (const text of lines) {
    const [, number, first, second] = /^\s*\.file\s+(\d+) "([^"]*)"(?: "([^"]*)")?/.exec(text) ?? [];
    if (number) files.set(number, fileInLineTable(second ? `${first}/${second}` : first));
  }
  let place = null;
  return lines.map((text) => {
    const directive = /^\s*\.loc\s+(\d+) (\d+)/.exec(text);
    if (directive) place = placeOf(files.get(directive[1]), Number(directive[2]));
    if (/^(\}|\s*\.section)/.test(text)) place = null;
    const isInstruction = /^\s+[^\s.;/]/.test(text);
    return isInstruction ? place : null;
  });
}
