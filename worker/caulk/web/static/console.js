// Every page works without this. It adds the theme switch, keyboard shortcuts, copying and refreshing.
const root = document.documentElement;
const REFRESH_MILLISECONDS = 10_000;
const UNREACHABLE = "caulk's server does not answer, so this page is out of date. Check that it runs. The page keeps trying.";
const HELD = "This page has news. It waits while something on it is selected or typed.";
const FOCUSABLE = "a, button, input, select, summary, [tabindex]";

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

function isInUse(main) {
  const edited = (it) => (it.options ? [...it.options].some((each, n) => n && each.selected !== each.defaultSelected)
    : it.value !== it.defaultValue || it.checked !== it.defaultChecked);
  return [...main.querySelectorAll("input, select")].some(edited) || !getSelection().isCollapsed;
}

// Only the content is replaced, so the focus, the scroll position and the header's field stay.
// Returns what to say of the page.
function show(fresh) {
  const main = document.getElementById("main");
  const next = fresh.getElementById("main");
  document.getElementById("standing").replaceWith(fresh.getElementById("standing"));
  if (main.innerHTML === next.innerHTML) return "";
  if (isInUse(main)) return HELD;
  const scrolled = [...main.querySelectorAll(".scrolls")].map((it) => it.scrollTop);
  const focused = [...main.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const address = document.activeElement.getAttribute("href");
  main.replaceChildren(...next.childNodes);
  document.title = fresh.title;
  document.body.toggleAttribute("data-live", "live" in fresh.body.dataset);
  const now = [...main.querySelectorAll(FOCUSABLE)];
  const same = [now[focused], ...now].find((it) => it?.getAttribute("href") === address) ?? now[focused];
  if (focused >= 0) same?.focus({ preventScroll: true });
  main.querySelectorAll(".scrolls").forEach((it, n) => (it.scrollTop = scrolled[n] ?? 0));
  return "";
}

async function refresh() {
  if ("live" in document.body.dataset && !document.hidden) {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(30_000) }).then((it) => it.text()).catch(() => "");
    const fresh = new DOMParser().parseFromString(answer, "text/html");
    document.getElementById("stale").textContent = fresh.getElementById("standing") ? show(fresh) : UNREACHABLE;
  }
  setTimeout(refresh, REFRESH_MILLISECONDS);
}

async function valueOf({ copy: own, copyFrom, rowOf }) {
  if (own) return JSON.parse(own);
  const { items } = await (await fetch(copyFrom)).json();
  return items.find((it) => Object.entries(JSON.parse(rowOf)).every(([field, value]) => it[field] === value)).value;
}

// The clipboard's own API is missing on plain HTTP, where this way still works.
async function copy(button) {
  const text = await valueOf(button.dataset).catch(() => null);
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  addEventListener("copy", fill, { once: true });
  button.textContent = text !== null && document.execCommand("copy") ? "Copied" : "Not copied";
  removeEventListener("copy", fill);
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

addEventListener("click", (event) => event.target.matches("[data-copy], [data-copy-from]") && copy(event.target));
// Some browsers keep a page in memory although they were told not to store it.
addEventListener("pageshow", (event) => event.persisted && location.reload());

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
  setTimeout(refresh, REFRESH_MILLISECONDS);
  for (const log of document.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
});
