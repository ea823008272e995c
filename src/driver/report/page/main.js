// Builds the page. A link can open it at a view, as in report.html#summary.

document.title = `${report.kernel} on ${report.target}`;
find("#kernel").textContent = report.kernel;
find("#target").textContent = report.target;
const tabs = [...document.querySelectorAll("nav button")];
for (const tab of tabs) tab.onclick = () => showView(tab.dataset.view);

buildFigures();
buildSummary();
buildLayouts();
// The panes scroll to their lines, which they can do only while they are shown.
showView("code");
buildCode();
tabs.find((tab) => `#${tab.dataset.view}` === location.hash)?.click();
