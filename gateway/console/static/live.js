// Keeps a page up to date: fetches it again, and changes only the nodes that differ, so that focus, scrolling and
// whatever is open or typed stay as they are. Every page also works without this.

const INTERVAL_MS = 1500;
const RETRY_MS = 10_000;
// A page that is slow to make is asked for less often, so that it takes at most this share of the server's time.
const BUSY_SHARE = 0.1;

const pulse = document.getElementById("pulse");
const frozen = document.querySelector("[data-frozen]");
// What the console is doing with a form that takes a while.
let busy = "";

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 8;
const keyOf = (node) => node.id || `${node.nodeName} ${node.getAttribute?.("href") ?? ""}`;

function say(words) {
  if (pulse.textContent !== words) pulse.textContent = words;
}

function reasonToPause() {
  if (frozen) return "";
  if (!getSelection().isCollapsed) return "Updates are paused while text is selected.";
  // The form is about the task as it was when it was opened. If that has changed, the server says so.
  if (document.querySelector("details[open] form")) return "Updates are paused while you decide.";
  return "";
}

function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.data = fresh.data;
    return;
  }
  // Someone who has scrolled back is reading, and the beginning of a long output may have been dropped.
  if (node.matches(".follow") && !isAtEnd(node) && node.firstElementChild?.id !== fresh.firstElementChild?.id) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  patchChildren(node, fresh);
}

function patchChildren(parent, fresh) {
  const unmatched = Map.groupBy(parent.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((child) => [unmatched.get(keyOf(child))?.shift(), child]);
  for (const gone of [...unmatched.values()].flat()) gone.remove();
  let next = parent.firstChild;
  for (const [node, child] of pairs) {
    // Moving an element would cost it its focus and its scrolling, so what stands before it is moved instead.
    const isAhead = node instanceof Element && next?.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (node === next || isAhead) next = node.nextSibling;
    else parent.insertBefore(node ?? child, next);
    if (node) patch(node, child);
  }
}

function followingOutput(change) {
  const scrolledBack = [...document.querySelectorAll(".follow")].filter((box) => !isAtEnd(box));
  change();
  for (const box of document.querySelectorAll(".follow")) {
    if (!scrolledBack.includes(box)) box.scrollTop = box.scrollHeight;
  }
}

function markStale() {
  frozen.classList.add("stale");
  for (const button of frozen.querySelectorAll("button")) button.disabled = true;
}

// Returns how long to wait before the next, or null if there is to be none.
async function refresh() {
  const started = performance.now();
  const response = await fetch(location.href, { headers: { "Solar-Refresh": "1" } });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.status === 401) {
    say("This console has stopped. Open the link that the new one printed.");
    return null;
  }
  if (busy) return INTERVAL_MS;
  if (frozen && fresh.querySelector("[data-frozen]")?.dataset.frozen !== frozen.dataset.frozen) {
    markStale();
    return null;
  }
  if (!response.ok) {
    say(`This page is out of date: ${fresh.querySelector("h1")?.textContent ?? response.statusText}.`);
    return RETRY_MS;
  }
  if (!reasonToPause()) {
    document.title = fresh.title;
    followingOutput(() => {
      for (const id of frozen ? ["nav"] : ["nav", "main"]) patch(document.getElementById(id), fresh.getElementById(id));
    });
  }
  say(reasonToPause());
  return Math.max(INTERVAL_MS, (performance.now() - started) / BUSY_SHARE);
}

function unreachable() {
  say("This page is out of date: the console is not answering.");
  return RETRY_MS;
}

async function keepUpToDate() {
  for (let wait = INTERVAL_MS; wait !== null; wait = await refresh().catch(unreachable)) {
    await sleep(wait);
    while (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
  }
}

// The second half of a double click would be told that the task has changed, by the first.
let submittedAt = -Infinity;
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.timeStamp - submittedAt < INTERVAL_MS) event.preventDefault();
  else submittedAt = event.timeStamp;
  busy = event.target.dataset.busy ?? "";
  say(busy);
});

// On Back, a browser would put what was typed last into a search box, above the results for the word before it.
addEventListener("pageshow", (event) => {
  busy = "";
  if (!event.persisted && performance.getEntriesByType("navigation")[0]?.type !== "back_forward") return;
  // The browser restores the fields just after this event.
  setTimeout(() => {
    for (const form of document.querySelectorAll("form:not([method=post])")) form.reset();
  });
});

addEventListener("keydown", (event) => {
  const asking = event.key === "Escape" && document.querySelector(".confirm[open]");
  if (!asking) return;
  asking.open = false;
  asking.querySelector("summary").focus();
});

for (const box of document.querySelectorAll(".follow")) box.scrollTop = box.scrollHeight;
if (document.body.hasAttribute("data-live")) keepUpToDate();
