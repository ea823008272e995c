// The report's data, and what all of its views use.

const report = JSON.parse(document.getElementById("data").textContent);

const find = (selector) => document.querySelector(selector);

// Strings among the children become text, never markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function showView(name) {
  for (const view of document.querySelectorAll("main")) view.hidden = view.id !== name;
  for (const tab of document.querySelectorAll("nav button")) {
    tab.classList.toggle("current", tab.dataset.view === name);
  }
}

const link = (text, onclick) => element("button", { className: "link", onclick }, text);

const fileName = (file) => report.files[file].path.split("/").at(-1);

function linkToPlace({ file, line }) {
  return link(`${fileName(file)}:${line}`, () => {
    showView("code");
    selectPlace(placeOf(file, line));
  });
}
