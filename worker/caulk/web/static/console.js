// Every page works without this. It adds the theme switch, keyboard shortcuts and refreshing.
const root = document.documentElement;
const REFRESH_MILLISECONDS = 20_000;

function storage() {
  try {
    return localStorage;
  } catch {
    return null; // The browser blocks site data.
  }
}

root.dataset.theme = storage()?.getItem("caulk-theme") ?? "";

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  storage()?.setItem("caulk-theme", root.dataset.theme);
}

function focusRow(step) {
  const rows = [...document.querySelectorAll("[data-row]")];
  rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
}

function refreshUnlessInUse() {
  const typed = [...document.querySelectorAll("input:not([type=checkbox])")].some((it) => it.value !== it.defaultValue);
  const focused = document.activeElement !== document.body;
  if (!document.hidden && !typed && !focused && getSelection().isCollapsed) location.reload();
}

let previousKey = "";
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select, textarea")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (previousKey === "g" && /^[a-z]$/.test(event.key)) document.querySelector(`[data-go="${event.key}"]`)?.click();
  else if (event.key === "j") focusRow(1);
  else if (event.key === "k") focusRow(-1);
  else if (event.key === "[") document.querySelector("a[rel=prev]")?.click();
  else if (event.key === "]") document.querySelector("a[rel=next]")?.click();
  else if (event.key === "/") {
    event.preventDefault();
    (document.querySelector("input[type=search]") ?? document.getElementById("namespace"))?.focus();
  }
  previousKey = event.key;
});

addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme").addEventListener("click", switchTheme);
  if ("live" in document.body.dataset) setInterval(refreshUnlessInUse, REFRESH_MILLISECONDS);
  for (const log of document.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
});
