// Keeps the part with the ID "live" up to date, by fetching the same page again. Everything else
// works without scripts.

const REFRESH_MS = 2000;
const TIMEOUT_MS = 30_000;
const STALE_MS = 8000;
const FAILING = "The console cannot refresh it.";

const toggle = document.getElementById("updates");
const stale = document.getElementById("stale");
const isOn = () => toggle.getAttribute("aria-pressed") === "true";
const identityOf = (control) =>
  `${control.id} ${control.getAttribute("href")} ${control.className.split(" ")[0]}`;

// Replacing a link between the press and the release would swallow the click.
let isPressing = false;
for (const type of ["pointerdown", "pointerup", "pointercancel"]) {
  document.addEventListener(type, () => {
    isPressing = type === "pointerdown";
  });
}

function replaceKeepingFocus(part, fresh) {
  const controls = () => [...part.querySelectorAll("a, button")];
  const twinsOf = (control) => controls().filter((other) => identityOf(other) === identityOf(control));
  const focused = part.contains(document.activeElement) ? document.activeElement : undefined;
  const place = focused && twinsOf(focused).indexOf(focused);
  part.replaceChildren(...fresh.childNodes);
  if (focused) (twinsOf(focused)[place] ?? document.getElementById("main")).focus({ preventScroll: true });
}

/** When what the page shows was last known to be current, and why it has not been since. */
let currentAt = Date.now();
let obstacle = "";

async function refresh(part) {
  const askedAt = Date.now();
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live");
  if (response.status >= 500 && !(part.dataset.failure && fresh)) {
    // What the page showed last is worth more than an error.
    part.dataset.problem = fresh?.dataset.failure ?? "";
    throw new Error(response.statusText);
  }
  // The change has ended, the session has, or the page can be read again.
  if (!fresh || (part.dataset.failure && response.ok)) return location.reload();
  part.dataset.problem = fresh.dataset.problem ?? "";
  const isSame = fresh.innerHTML === part.innerHTML;
  const isSelecting = !getSelection().isCollapsed && getSelection().containsNode(part, true);
  obstacle = !isSame && isSelecting ? "It waits while text is selected." : "";
  if (!isSame && (isPressing || isSelecting || !isOn())) return;
  if (!isSame) replaceKeepingFocus(part, fresh);
  currentAt = askedAt;
}

function showAge(part) {
  const isStale = obstacle === FAILING || Date.now() - currentAt > STALE_MS;
  const since = `This page is out of date: it is as of ${new Date(currentAt).toISOString().slice(11, 19)} UTC.`;
  const words = [
    part.dataset.problem && `${part.dataset.problem}.`,
    isStale && since,
    isStale && (isOn() ? obstacle : "Live updates are off."),
  ];
  const text = words.filter(Boolean).join(" ");
  // A screen reader would say it again with each change.
  if (stale.textContent !== text) stale.textContent = text;
  stale.hidden = text === "";
  toggle.textContent = isStale && isOn() ? "Stale" : "Live";
  toggle.classList.toggle("bad", text !== "");
}

const part = document.getElementById("live");
if (part) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => toggle.setAttribute("aria-pressed", String(!isOn())));
  // By the clock, so that it also shows while a request hangs.
  setInterval(() => showAge(part), 500);
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden || !isOn()) continue;
    await refresh(part).catch(() => {
      obstacle = FAILING;
    });
  }
}
