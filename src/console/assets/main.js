// Shows the page that the address names, and refreshes it every second while the tab is in view.

import { connectorEditorPage } from "./connectors/editing.js";
import { connectorPage } from "./connectors/page.js";
import { editorPage } from "./editor/page.js";
import { explain } from "./lib/api.js";
import { Catalog } from "./lib/catalog.js";
import { h, update } from "./lib/dom.js";
import { time } from "./lib/format.js";
import { keepsNumbersExact } from "./lib/json.js";
import { isAskingForToken } from "./lib/token.js";
import { flowPage } from "./pages/flow.js";
import { functionsPage } from "./pages/functions.js";
import { overviewPage } from "./pages/overview.js";
import { streamPage } from "./pages/stream.js";
import { notice } from "./parts/layout.js";
import { sidebar } from "./parts/sidebar.js";
import { queryPage } from "./query/page.js";

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {HTMLElement} root
 * @property {(catalog: Catalog) => void | Promise<void>} refresh Never called twice at once.
 */

const PAUSE_MS = 1000;
/** A refresh that takes longer than this leaves the page out of date. */
const PATIENCE_MS = 4000;

const catalog = new Catalog();
const navigation = sidebar();
const trouble = h("div", { class: "trouble", role: "alert" });
const main = h("main", { tabindex: -1 });
let visit = new AbortController();
/** @type {number | undefined} */
let refreshedAt;

/**
 * @param {AbortSignal} left Aborted when the user leaves the page.
 * @returns {Page}
 */
function pageOfAddress(left) {
  // No name holds a character that would need decoding.
  const [, section, name, action] = location.hash.split("/");
  if (section === "new") return editorPage({ stream: name }, left);
  if (section === "queries" && name && action === "edit") return editorPage({ query: name }, left);
  if (section === "queries" && name) return queryPage(name, left);
  if (section === "streams" && name) return streamPage(name, left);
  if (section === "flow") return flowPage();
  if (section === "functions") return functionsPage();
  if (section === "add" && (name === "source" || name === "sink"))
    return connectorEditorPage(name, undefined, left);
  if ((section === "sources" || section === "sinks") && name) {
    const page = action === "edit" ? connectorEditorPage : connectorPage;
    return page(section === "sources" ? "source" : "sink", name, left);
  }
  return overviewPage(left);
}

async function show() {
  visit.abort();
  visit = new AbortController();
  const left = visit.signal;
  const page = pageOfAddress(left);
  document.title = `${page.title} · tidegate`;
  main.replaceChildren(page.root);
  scrollTo(0, 0);
  do {
    await refresh(page, left);
    await nextTurn();
  } while (!left.aborted);
}

/**
 * @param {Page} page
 * @param {AbortSignal} left
 */
async function refresh(page, left) {
  const watchdog = setInterval(() => {
    if (!left.aborted && !isAskingForToken()) report("The server is slow to answer, or hangs.");
  }, PATIENCE_MS);
  try {
    await catalog.refresh();
    navigation.refresh(catalog);
    if (!left.aborted) await page.refresh(catalog);
    refreshedAt = Date.now();
    report();
  } catch (error) {
    if (!left.aborted) report(`${explain(error)} Trying again…`);
  }
  clearInterval(watchdog);
}

/**
 * While there is a problem the page loses its colours, so that nothing old passes for well.
 * @param {string} [problem]
 */
function report(problem) {
  const age = refreshedAt ? ` What you see is from ${time(refreshedAt)}.` : "";
  update(trouble, problem && notice("bad", problem + age));
  document.body.classList.toggle("out-of-date", Boolean(problem));
}

/** A hidden tab gets no animation frames, so it asks the server for nothing. */
function nextTurn() {
  return new Promise((resolve) => setTimeout(() => requestAnimationFrame(resolve), PAUSE_MS));
}

if (keepsNumbersExact) {
  const skip = h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content");
  document.body.append(skip, navigation.root, main, trouble);
  addEventListener("hashchange", () => {
    show();
    main.focus({ preventScroll: true });
  });
  show();
} else {
  const needs = "The console needs Chrome 123, Firefox 135, Safari 18.4 or later.";
  document.body.append(notice("bad", `This browser would round large numbers. ${needs}`));
}
