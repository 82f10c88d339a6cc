// Makes a review quicker: diffs load in place, and comments are added without leaving the page. All the markup comes
// from the server's own pages, which work without this.

const pulse = document.getElementById("pulse");

async function fetchPage(address, options) {
  const response = await fetch(address, options).catch(() => null);
  if (!response) throw new Error("The console is not answering");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error(page.querySelector("h1")?.textContent ?? response.statusText);
  return page;
}

// Tab stops once in each diff, and the arrow keys move from line to line.
function limitTabStops(diff) {
  for (const link of [...diff.querySelectorAll("[data-place]")].slice(1)) link.tabIndex = -1;
}

function moveBetweenLines(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !event.target.matches("[data-place]")) return;
  const links = [...event.target.closest(".file").querySelectorAll("[data-place]")];
  links[links.indexOf(event.target) + step]?.focus();
  event.preventDefault();
}

async function loadDiff(link) {
  if (!link.isConnected) return;
  try {
    const page = await fetchPage(link.href, { headers: { "Solar-Refresh": "1" } });
    const diff = page.querySelector(".diff");
    const hadFocus = link === document.activeElement;
    limitTabStops(diff);
    link.replaceWith(diff, ...page.querySelectorAll(".load"));
    if (hadFocus) diff.querySelector("[data-place]")?.focus();
  } catch (error) {
    link.textContent = `${error.message}. Try again.`;
  }
}

// Diffs load one at a time, and only while they are near the screen, so that scrolling past a thousand costs nothing.
const nearby = new Set();
let loading = Promise.resolve();
const watcher = new IntersectionObserver(
  (changes) => {
    for (const { target, isIntersecting } of changes) {
      if (isIntersecting) {
        nearby.add(target);
        loading = loading.then(() => nearby.has(target) && loadDiff(target));
      } else {
        nearby.delete(target);
      }
    }
  },
  { rootMargin: "400px" },
);

function openCommentForm(link) {
  const line = link.closest(".line");
  if (!line.nextElementSibling?.matches("form")) {
    const form = document.getElementById("comment-form").content.firstElementChild.cloneNode(true);
    form.action = link.closest(".diff").dataset.action;
    form.elements.place.value = link.dataset.place;
    form.elements.code.value = line.querySelector(".code").textContent;
    line.after(form);
  }
  line.nextElementSibling.elements.text.focus();
}

function closeCommentForm(form, ...replacement) {
  form.previousElementSibling.querySelector("a")?.focus();
  form.replaceWith(...replacement);
}

// Sends a form that adds or removes a comment, and takes the comments from the page that answers.
async function changeComments(form) {
  const button = form.querySelector("button");
  button.disabled = true;
  try {
    const page = await fetchPage(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    const comments = page.getElementById("comments");
    if (form.matches(".removal")) {
      document.getElementById(form.closest("li").dataset.comment)?.remove();
      document.getElementById("reply-text").focus();
    } else {
      closeCommentForm(form, page.getElementById(comments.lastElementChild.dataset.comment) ?? "");
    }
    document.getElementById("comments").replaceWith(comments);
  } catch (error) {
    pulse.textContent = `${error.message}.`;
    button.disabled = false;
  }
}

const desk = document.querySelector(".desk");

desk.addEventListener("click", (event) => {
  const link = event.target.closest("[data-place], .cancel, .load");
  if (!link) return;
  event.preventDefault();
  if (link.matches(".cancel")) closeCommentForm(link.closest("form"));
  else if (link.matches(".load")) loadDiff(link);
  else openCommentForm(link);
});

desk.addEventListener("submit", (event) => {
  const unfinished = [...desk.querySelectorAll("form.comment textarea")].find((box) => box.value.trim());
  if (event.target.matches(".comment, .removal")) {
    changeComments(event.target);
  } else if (unfinished) {
    unfinished.closest("details").open = true;
    unfinished.focus();
    unfinished.setCustomValidity("Add this comment, or cancel it, first.");
    unfinished.reportValidity();
    unfinished.addEventListener("blur", () => unfinished.setCustomValidity(""), { once: true });
  } else {
    return;
  }
  event.preventDefault();
  event.stopPropagation();
});

desk.addEventListener("keydown", moveBetweenLines);
for (const diff of desk.querySelectorAll(".diff")) limitTabStops(diff);
for (const link of desk.querySelectorAll(".load:not(.more)")) watcher.observe(link);
